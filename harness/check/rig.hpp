#pragma once

#include <string>
#include <vector>

#include "engine/core/backend.hpp"
#include "harness/check/result.hpp"

namespace lockstep {

using Bytes = std::vector<std::byte>;
/// The bytes of each of a call's inputs, or of each of its outputs.
using Stored = std::vector<Bytes>;

Stored encode_inputs(const Call& call, const Inputs& values);

/// What outputs and workspace hold before a run. A maximum ignores NaN, so one kind is not enough.
enum class Garbage : uint8_t { nan = 0xFF, large = 0x7B };

/// A plan with memory of its own, in which each buffer has guard zones.
class Rig {
 public:
  Rig(Backend& backend, const Call& call, Plan plan, bool guard_zones);

  void load(const Stored& inputs, Garbage garbage);
  void run();
  /// Reads the outputs, and reports any write that the kernel had no right to make.
  Stored collect(Judgement& judgement) const;
  /// All three in turn.
  Stored run_on(const Stored& inputs, Garbage garbage, Judgement& judgement);

 private:
  struct Watched {
    std::string name;
    size_t size = 0;
    bool writable = true;
    Bytes sent;  ///< With its guard zones.
    Buffer buffer;
  };

  void* add(std::string name, size_t size, bool writable);
  Bytes inspect(const Watched& watched, Judgement& judgement) const;

  Backend& backend_;
  Plan plan_;
  size_t before_;
  size_t after_;
  std::vector<Watched> buffers_;  ///< The inputs come first.
  std::vector<size_t> buffer_of_output_;
  std::vector<void*> inputs_;
  std::vector<void*> outputs_;
  void* workspace_ = nullptr;
};

}  // namespace lockstep
