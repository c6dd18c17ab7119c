#pragma once

#include "harness/gate/record.hpp"

namespace lockstep::gate {

/// Google Benchmark's JSON, from `lockstep bench` or any other program, as a record of times.
/// Throws InputError, naming the origin and the cause.
Record parse_benchmarks(const std::string& text, const std::string& origin);

}  // namespace lockstep::gate
