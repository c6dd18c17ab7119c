#pragma once

#include <filesystem>

#include "engine/base/output.hpp"
#include "harness/gate/record.hpp"

namespace lockstep::gate {

/// A baseline, or Google Benchmark's JSON. Throws InputError with the file and the cause.
Record read_record(const std::filesystem::path& file);

FileKind baseline_file();

void write_baseline(const std::filesystem::path& file, const Record& record);

}  // namespace lockstep::gate
