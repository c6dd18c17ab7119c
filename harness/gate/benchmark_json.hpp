#pragma once

#include "harness/gate/record.hpp"

namespace lockstep::gate {

/// The JSON of Google Benchmark, pytest-benchmark or hyperfine, as a record of times.
/// Throws InputError, naming the origin and the cause.
Record parse_benchmarks(const std::string& text, const std::string& origin);

}  // namespace lockstep::gate
