#pragma once

#include <array>
#include <span>

#include "engine/backends/cuda/vendor.hpp"

namespace lockstep::cuda {

/// Sends data through pinned memory, so that the host fills in the next batch while the device is
/// still at work on the last. It fills one half while the other drains.
class Staging {
 public:
  explicit Staging(cudaStream_t stream);

  /// `source` may be reused as soon as this returns.
  void upload(std::span<const std::byte> source, void* memory);

 private:
  struct Half {
    Buffer memory;
    Owned<CUevent_st> drained;
  };

  cudaStream_t stream_;
  std::array<Half, 2> halves_;
  size_t used_ = 0;  ///< Of the first half, which is the one in use.
};

}  // namespace lockstep::cuda
