// jsonl:FILE#KEY

#include "bisect/metrics/formats.hpp"
#include "bisect/metrics/fresh_files.hpp"
#include "bisect/metrics/json_path.hpp"

namespace lockstep::bisect {
namespace {

class JsonLinesMetric final : public LoggedMetric {
 public:
  JsonLinesMetric(const Place& place, const MaybeWindow& window)
      : LoggedMetric(window),
        files_(place.file, FreshFiles::Kind::log),
        key_(place.key),
        path_(place.key) {}

  void prepare(const fs::path& tree) override { files_.before_run(tree); }

 private:
  Series series(const FinishedRun& run) const override {
    return files_.only_series(run.tree, key_,
                              [&](const FreshFile& file) { return read_log(file); });
  }

  Series read_log(const FreshFile& file) const {
    Series series(file.name + ": " + key_);
    JsonPath path = path_;
    const std::string text = file.read();
    std::string_view rest = text;
    for (size_t number = 1; !rest.empty(); ++number) {
      const std::string_view line = rest.substr(0, rest.find('\n'));
      rest.remove_prefix(std::min(line.size() + 1, rest.size()));
      if (line.find_first_not_of(" \t\r") == std::string_view::npos) continue;
      const std::string place = fmt::format("{}: line {}{}", file.name, number,
                                            file.start > 0 ? " of those that the run added" : "");
      path.collect_record(parse_logged_json(line, place), series);
    }
    if (series.empty()) fail<MissingKey>("{}: {}", file.name, path.why_missing());
    return series;
  }

  FreshFiles files_;
  std::string key_;
  JsonPath path_;
};

}  // namespace

std::unique_ptr<Metric> jsonl_metric(const Place& place, const MaybeWindow& window) {
  return std::make_unique<JsonLinesMetric>(place, window);
}

}  // namespace lockstep::bisect
