// The JSON inside a golden, which says what each of its datasets is.
#pragma once

#include "harness/diff/golden/golden_file.hpp"
#include "harness/diff/golden/sketch.hpp"

namespace lockstep {

/// All but the entries.
Json golden_settings_json(const DumpGolden& golden);
void read_golden_settings(const Json& index, DumpGolden& golden);

/// `noise` may be null.
Json golden_entry_json(const DumpTensor& tensor, const TensorNoise* noise);
Json golden_entry_json(const SkippedEntry& entry);

/// These leave out what lies in a dataset.
DumpTensor tensor_in_entry(const Json& entry);
SkippedEntry skipped_in_entry(const Json& entry);
std::optional<TensorNoise> noise_in_entry(const Json& entry);
Sketch sketch_in_entry(const Json& entry, const Shape& shape, std::span<const Padding> paddings);

}  // namespace lockstep
