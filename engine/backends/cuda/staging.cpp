#include "engine/backends/cuda/staging.hpp"

#include <cstring>

namespace lockstep::cuda {
namespace {

constexpr size_t half_bytes = size_t(16) << 20;
constexpr const char* action = "a copy to the device";

}  // namespace

Staging::Staging(cudaStream_t stream) : stream_(stream) {
  for (Half& half : halves_) {
    void* memory = nullptr;
    check(cudaMallocHost(&memory, half_bytes), "pinning memory");
    half = {{memory, cudaFreeHost}, create(cudaEventCreate, cudaEventDestroy, "creating an event")};
  }
}

void Staging::upload(std::span<const std::byte> source, void* memory) {
  // Of anything larger the driver takes its own copy before it returns.
  const void* from = source.data();
  if (source.size() <= half_bytes) {
    if (used_ + source.size() > half_bytes) {
      check(cudaEventRecord(halves_[0].drained.get(), stream_), action);
      std::swap(halves_[0], halves_[1]);
      check(cudaEventSynchronize(halves_[0].drained.get()), action);
      used_ = 0;
    }
    from = std::memcpy(static_cast<std::byte*>(halves_[0].memory.get()) + used_, source.data(),
                       source.size());
    used_ += (source.size() + 255) / 256 * 256;
  }
  check(cudaMemcpyAsync(memory, from, source.size(), cudaMemcpyHostToDevice, stream_), action);
}

}  // namespace lockstep::cuda
