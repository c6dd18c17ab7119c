#pragma once

#include <array>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "engine/backends/geometry.hpp"
#include "engine/core/backend.hpp"
#include "engine/core/registry.hpp"

namespace lockstep {

/// One argument of a device function: a buffer, or a scalar or struct passed by value.
struct DeviceArgument {
  const void* address;
  size_t bytes;
};

constexpr size_t max_device_arguments = 24;

/// Issues one device function on `groups` groups of GROUP_SIZE work items.
using Launcher = std::function<void(int64_t groups, std::span<const DeviceArgument>)>;

/// A backend that runs the kernels in kernels/, which CUDA and OpenCL share.
class DeviceBackend : public Backend {
 public:
  using Backend::Backend;

  /// The function of that name in the device program. Throws BackendError if there is none.
  virtual Launcher launcher(const std::string& function) = 0;

 protected:
  /// Adds a row for each shared kernel, named "BACKEND/PATH".
  void add_shared_kernels();
};

/// A device function with its launch geometry.
class Launch {
 public:
  /// For a function that loops with FOR_EACH_ITEM.
  static Launch per_item(DeviceBackend& device, const std::string& function, int64_t items);
  /// For a function that loops with FOR_EACH_GROUP.
  static Launch per_group(DeviceBackend& device, const std::string& function, int64_t groups);

  /// The arguments' types must be exactly the function's: Index, float, unsigned, or a buffer.
  template <class... Args>
  void operator()(const Args&... arguments) const {
    static_assert((!std::is_same_v<Args, double> && ...) && (!std::is_same_v<Args, bool> && ...));
    static_assert(sizeof...(Args) <= max_device_arguments);
    const std::array list{DeviceArgument{static_cast<const void*>(&arguments), sizeof(Args)}...};
    launcher_(groups_, list);
  }

 private:
  Launch(Launcher launcher, int64_t groups) : launcher_(std::move(launcher)), groups_(groups) {}

  Launcher launcher_;
  int64_t groups_;
};

/// A row that every device backend has.
struct SharedKernel {
  std::string op;
  std::string path;
  Plan (*prepare)(DeviceBackend&, const Call&) = nullptr;
  Numerics numerics;
};

}  // namespace lockstep
