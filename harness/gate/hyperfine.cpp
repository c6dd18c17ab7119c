// What `hyperfine --export-json` writes. It names no machine.

#include "harness/gate/benchmark_formats.hpp"

namespace lockstep::gate {
namespace {

Timing hyperfine_timing(const Json& result) {
  // With --ignore-failure it times a command that fails, which may well be fast.
  const Json codes = result.value("exit_codes", Json::array());
  for (const Json& code : codes) {
    if (code == 0) continue;
    return {.error = code.is_number() ? "the command exited with " + code.dump()
                                      : "the command died of a signal"};
  }
  Timing timing;
  if (result.contains("times")) {
    timing = timing_of_rounds(result["times"], "times");
  } else {
    const auto seconds = [&](const char* key) { return checked_seconds(result.at(key), key); };
    const bool has_spread = !result.value("stddev", Json()).is_null();
    const double deviation = has_spread ? seconds("stddev") : 0;
    timing = timing_of_statistics({.count = has_spread ? std::max(double(codes.size()), 2.0) : 1,
                                   .mean = seconds("mean"),
                                   .median = seconds(result.contains("median") ? "median" : "mean"),
                                   .deviation = deviation,
                                   .bulk_deviation = deviation});
  }
  if (median(timing.seconds) <= least_seconds) {
    return {.error = "no time is left once hyperfine takes off the shell's; give it --shell=none"};
  }
  timing.iterations = 0;  // each time is of a process
  return timing;
}

}  // namespace

bool is_hyperfine_report(const Json& document) {
  if (!document.contains("results") || document.contains("benchmarks")) return false;
  const Json& results = document["results"];
  return results.is_array() &&
         (results.empty() ? document.size() == 1 : results[0].contains("command"));
}

bool continues_hyperfine_report(const Json& earlier, const Json& later) {
  if (!is_hyperfine_report(earlier) || !is_hyperfine_report(later)) return false;
  const Json& first = earlier["results"];
  const Json& all = later["results"];
  return first.size() <= all.size() && std::equal(first.begin(), first.end(), all.begin());
}

Record hyperfine_record(const Json& document, std::string& place) {
  Record record{.scope = {.sections = {"speed"}}};
  std::map<std::string, int> uses;
  size_t position = 0;
  for (const Json& result : document.at("results")) {
    place = fmt::format("results[{}]: ", position++);
    // The commands of a parameter scan can share one name.
    const std::string name = result.at("command");
    const int use = ++uses[name];
    record.timings[use > 1 ? fmt::format("{} ({})", name, use) : name] = hyperfine_timing(result);
  }
  place.clear();
  return record;
}

}  // namespace lockstep::gate
