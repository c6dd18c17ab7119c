// The reports of benchmark tools, one to a file. Each reader keeps `place` at the entry that it is
// reading, for the message if it throws.
#pragma once

#include "harness/gate/record.hpp"
#include "harness/results/json.hpp"

namespace lockstep::gate {

Record google_benchmark_record(const Json& document, std::string& place);
Record pytest_benchmark_record(const Json& document, std::string& place);
Record hyperfine_record(const Json& document, std::string& place);

bool is_hyperfine_report(const Json& document);
/// hyperfine writes its report again after each command, and a pipe keeps them all.
bool continues_hyperfine_report(const Json& earlier, const Json& later);

/// A loop that the compiler removed takes no time, which has no logarithm.
constexpr double least_seconds = 1e-13;

inline std::string plain_text(const Json& value) {
  return value.is_string() ? value.get<std::string>() : value.dump();
}

/// Throws InputError, naming `key`, unless it is a time.
double checked_seconds(const Json& value, std::string_view key);

/// The times of single calls, in the order in which they were taken.
Timing timing_of_rounds(const Json& rounds, std::string_view key);

/// What a report without those says of them.
struct RoundStatistics {
  double count = 0;
  double mean = 0;
  double median = 0;
  double deviation = 0;
  double bulk_deviation = 0;  ///< Without the outliers.
};
Timing timing_of_statistics(const RoundStatistics& statistics);

}  // namespace lockstep::gate
