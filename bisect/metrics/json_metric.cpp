// json:FILE#POINTER

#include "bisect/metrics/formats.hpp"
#include "bisect/metrics/fresh_files.hpp"
#include "bisect/metrics/json_path.hpp"

namespace lockstep::bisect {
namespace {

class JsonMetric final : public LoggedMetric {
 public:
  JsonMetric(const Place& place, const MaybeWindow& window)
      : LoggedMetric(window),
        files_(place.file, FreshFiles::Kind::document),
        pointer_(place.key),
        path_(place.key) {
    require(pointer_.empty() || pointer_.starts_with('/'),
            "'{}' is not a JSON pointer, such as /epochs/0/loss", pointer_);
  }

  void prepare(const fs::path& tree) override { files_.before_run(tree); }

 private:
  Series series(const FinishedRun& run) const override {
    return files_.only_series(run.tree, pointer_, [&](const FreshFile& file) {
      Series series(file.name + ": " + pointer_);
      JsonPath path = path_;
      path.collect(parse_logged_json(file.read(), file.name), series);
      if (series.empty()) fail<MissingKey>("{}: {}", file.name, path.why_missing());
      return series;
    });
  }

  FreshFiles files_;
  std::string pointer_;
  JsonPath path_;
};

}  // namespace

std::unique_ptr<Metric> json_metric(const Place& place, const MaybeWindow& window) {
  return std::make_unique<JsonMetric>(place, window);
}

}  // namespace lockstep::bisect
