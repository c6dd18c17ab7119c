// jsonl:FILE#KEY

#include "bisect/metrics/file_metric.hpp"
#include "bisect/metrics/json_path.hpp"

namespace lockstep::bisect {
namespace {

class JsonLinesMetric final : public FileMetric {
 public:
  JsonLinesMetric(const Place& place, const MaybeWindow& window)
      : FileMetric(place, FreshFiles::Kind::log, window), path_(place.key) {}

 private:
  Series series_in(const FreshFile& file) const override {
    Series series(file.name + ": " + key());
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

  JsonPath path_;
};

}  // namespace

std::unique_ptr<Metric> jsonl_metric(const Place& place, const MaybeWindow& window) {
  return std::make_unique<JsonLinesMetric>(place, window);
}

}  // namespace lockstep::bisect
