// Tools that time single calls take thousands, and those that follow each other share the state of
// the machine. As independent runs they would prove any difference, so stretches of them stand for
// runs, each with a usual time and a mean.

#include <cmath>

#include "harness/gate/benchmark_formats.hpp"

namespace lockstep::gate {
namespace {

constexpr size_t most_stretches = 20;

}  // namespace

double checked_seconds(const Json& value, std::string_view key) {
  require(value.is_number() && value.get<double>() >= 0, "its '{}' has {:.60}, which is not a time",
          key, value.is_primitive() ? value.dump() : value.type_name());
  return std::max(least_seconds, value.get<double>());
}

Timing timing_of_rounds(const Json& rounds, std::string_view key) {
  require(rounds.is_array() && !rounds.empty(), "its '{}' is not a list of times", key);
  Timing timing;
  const size_t stretches = std::min(rounds.size(), most_stretches);
  for (size_t i = 0; i < stretches; ++i) {
    std::vector<double> times;
    for (size_t at = i * rounds.size() / stretches; at < (i + 1) * rounds.size() / stretches;
         ++at) {
      times.push_back(checked_seconds(rounds[at], key));
    }
    timing.seconds.push_back(median(times));
    timing.means.push_back(bisect::mean(times));
    // What the slow calls add may have been a wait for a core.
    timing.computing.push_back(std::min(timing.seconds.back(), timing.means.back()));
  }
  timing.iterations = double(rounds.size());
  return timing;
}

Timing timing_of_statistics(const RoundStatistics& statistics) {
  constexpr double median_to_mean_error = 1.2533;
  const double count = std::max(statistics.count, 1.0);
  const auto stretches = int(std::min<double>(count, most_stretches));
  const double freedom = stretches - 1;
  return {.seconds = {statistics.median},
          .means = {statistics.mean},
          .computing = {std::min(statistics.median, statistics.mean)},
          .summary = Estimate{statistics.mean, statistics.deviation / std::sqrt(count), freedom,
                              stretches},
          .median_summary =
              Estimate{statistics.median,
                       median_to_mean_error * statistics.bulk_deviation / std::sqrt(stretches),
                       freedom, stretches},
          .iterations = count};
}

}  // namespace lockstep::gate
