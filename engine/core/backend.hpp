#pragma once

#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "engine/core/kernel.hpp"

namespace lockstep {

/// Memory on a backend: an address, or a handle that only that backend understands.
/// It must be released before its backend is.
using Buffer = std::shared_ptr<void>;

/// A place where kernels run. It has no per-op methods: what it can do is its table of kernels.
/// Copies and kernels take effect in the order in which they were issued.
class Backend {
 public:
  explicit Backend(std::string name, DType real = DType::f32)
      : name_(std::move(name)), real_(real) {}
  Backend(const Backend&) = delete;
  Backend& operator=(const Backend&) = delete;
  virtual ~Backend() = default;

  const std::string& name() const { return name_; }
  /// The widest type that it stores, which networks get unless they ask for another.
  DType real_type() const { return real_; }
  /// In order of preference.
  const std::vector<Kernel>& kernels() const { return kernels_; }

  /// The device and the libraries' versions. "device" is always among the keys.
  virtual std::map<std::string, std::string> describe() const = 0;

  virtual Buffer allocate(size_t bytes) = 0;
  /// `source` may be reused as soon as this returns.
  virtual void upload(std::span<const std::byte> source, void* memory) = 0;
  /// Waits for the work issued so far.
  virtual void download(void* memory, std::span<std::byte> destination) = 0;
  virtual void synchronize() = 0;

  virtual Tensor read(void* memory, const TensorType& type);
  /// Why it cannot run a network in this precision, or "" if it can.
  std::string objection_to(const Precision& precision) const;
  /// Asks a kernel for its plan. No kernel is offered a type that it or the backend does not take.
  Prepared prepare(const Kernel& kernel, const Call& call) const;

 protected:
  void add_kernels(const std::vector<Kernel>& more) {
    kernels_.insert(kernels_.end(), more.begin(), more.end());
  }

 private:
  std::string name_;
  DType real_;
  std::vector<Kernel> kernels_;
};

/// A backend whose memory is the host's, and whose kernels finish before they return.
class HostBackend : public Backend {
 public:
  using Backend::Backend;

  Buffer allocate(size_t bytes) override;
  void upload(std::span<const std::byte> source, void* memory) override;
  void download(void* memory, std::span<std::byte> destination) override;
  void synchronize() override {}
  Tensor read(void* memory, const TensorType& type) override;
};

}  // namespace lockstep
