// Tells what merely lies beside a dump's tensors from what may hold results.
#pragma once

#include "harness/tensors/dump.hpp"

namespace lockstep::formats {

constexpr const char* unknown_format = "not .npy, .npz, safetensors, HDF5 or an ONNX tensor";

/// A file or a zip member in no format that we read.
SkippedEntry other_file(const std::string& name, const OpenBytes& open, int64_t size);

/// Whether an HDF5 attribute serves a library, or says when and where the run was made. Those
/// differ between two correct dumps.
bool is_bookkeeping(const std::string& attribute);

}  // namespace lockstep::formats
