#include "engine/core/backend.hpp"

#include <algorithm>
#include <new>

#include "engine/core/error.hpp"

namespace lockstep {

Tensor Backend::read(void* memory, const TensorType& type) {
  std::vector<std::byte> storage(type.bytes());
  download(memory, storage);
  return Tensor::decode(type, storage.data());
}

Prepared Backend::prepare(const Kernel& kernel, const Call& call) const {
  for (const TensorType& input : call.inputs) {
    if (is_real(input.dtype) && input.dtype != real_) {
      return Declined{fmt::format("{} does not store {}", name_, info(input.dtype).name)};
    }
  }
  return kernel.prepare(call);
}

Buffer HostBackend::allocate(size_t bytes) {
  static constexpr std::align_val_t cache_line{64};
  return {::operator new(bytes, cache_line),
          [](void* memory) { ::operator delete(memory, cache_line); }};
}

void HostBackend::upload(std::span<const std::byte> source, void* memory) {
  std::ranges::copy(source, static_cast<std::byte*>(memory));
}

void HostBackend::download(void* memory, std::span<std::byte> destination) {
  std::copy_n(static_cast<const std::byte*>(memory), destination.size(), destination.begin());
}

}  // namespace lockstep
