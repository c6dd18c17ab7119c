// One call with its inputs, in a file that runs anywhere. docs/fuzzing.md describes the format.
#pragma once

#include "harness/check/catalog.hpp"
#include "harness/probe/packet.hpp"

namespace lockstep {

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

/// A saved call as a file of one case, which has no golden.
CaseFile saved_case(const std::filesystem::path& file, std::string id);
/// Makes a case of every .call.h5 file in or below the folder.
void add_saved_calls(const std::filesystem::path& cases, Catalog& catalog);

void put_call(Packet& packet, const SavedCall& saved);
SavedCall take_call(Packet& packet);

}  // namespace lockstep
