// json:FILE#POINTER

#include "bisect/metrics/file_metric.hpp"
#include "bisect/metrics/json_path.hpp"

namespace lockstep::bisect {
namespace {

class JsonMetric final : public FileMetric {
 public:
  JsonMetric(const Place& place, const MaybeWindow& window)
      : FileMetric(place, FreshFiles::Kind::document, window), path_(place.key) {
    require(key().empty() || key().starts_with('/'),
            "'{}' is not a JSON pointer, such as /epochs/0/loss", key());
  }

 private:
  Series series_in(const FreshFile& file) const override {
    Series series(file.name + ": " + key());
    JsonPath path = path_;
    path.collect(parse_logged_json(file.read(), file.name), series);
    if (series.empty()) fail<MissingKey>("{}: {}", file.name, path.why_missing());
    return series;
  }

  JsonPath path_;
};

}  // namespace

std::unique_ptr<Metric> json_metric(const Place& place, const MaybeWindow& window) {
  return std::make_unique<JsonMetric>(place, window);
}

}  // namespace lockstep::bisect
