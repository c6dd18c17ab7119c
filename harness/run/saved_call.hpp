// One call with its inputs, in a file that runs anywhere. docs/fuzzing.md describes the format.
#pragma once

#include <filesystem>

#include "engine/core/op.hpp"
#include "harness/run/packet.hpp"

namespace lockstep {

constexpr std::string_view saved_call_ending = ".call.h5";

struct SavedCall {
  Call call;
  Inputs inputs;
  bool correlated = false;
  // Where it came from, and what it found there.
  std::string case_id;
  std::string kernel;
  std::string finding;
};

/// Writes it into the folder, under a name that its contents decide, and returns the file.
std::filesystem::path save_call(const std::filesystem::path& folder, const SavedCall& saved);

/// Throws InputError, naming the file, if it is of another kind or damaged.
SavedCall load_call(const std::filesystem::path& file);

void put_call(Packet& packet, const SavedCall& saved);
SavedCall take_call(Packet& packet);

}  // namespace lockstep
