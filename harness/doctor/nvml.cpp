#include "harness/doctor/nvml.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <filesystem>

#include "engine/base/error.hpp"

namespace lockstep {
namespace {

// From nvml.h, which toolkits leave out by default.
constexpr int not_found = 6;
constexpr int insufficient_size = 7;
struct ProcessSample {
  unsigned pid;
  unsigned long long time_stamp;
  unsigned kernels, memory, encoder, decoder;  // in per cent
};

template <class Result, class... Args>
Result call(const char* name, Args... args) {
  static void* const library = dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_LOCAL);
  if (!library) fail<Unavailable>("libnvidia-ml.so.1 did not load: is NVIDIA's driver installed?");
  void* function = dlsym(library, name);
  if (!function) fail<Unavailable>("this driver's NVML lacks {}", name);
  return reinterpret_cast<Result (*)(Args...)>(function)(args...);
}

void check(const char* name, int status) {
  if (status == 0) return;
  fail<Unavailable>("{} failed: {}", name, call<const char*>("nvmlErrorString", status));
}

template <class... Args>
void checked(const char* name, Args... args) {
  check(name, call<int>(name, args...));
}

bool has_loaded_cuda(const Task& process) {
  return read_proc(process.id, "maps").find("/libcuda.so") != std::string::npos;
}

/// Linux gives its first namespace of process ids this number.
bool sees_every_process() {
  std::error_code unreadable;
  return std::filesystem::read_symlink("/proc/self/ns/pid", unreadable) == "pid:[4026531836]";
}

}  // namespace

std::optional<int> driver_cuda_version() {
  try {
    int version = 0;
    checked("nvmlInit_v2");
    checked("nvmlSystemGetCudaDriverVersion_v2", &version);
    return version;
  } catch (const Unavailable&) {
    return std::nullopt;
  }
}

GpuMeter::GpuMeter() {
  checked("nvmlInit_v2");
  unsigned count = 0;
  checked("nvmlDeviceGetCount_v2", &count);
  if (count == 0) fail<Unavailable>("NVML finds no GPU");
  for (unsigned i = 0; i < count; ++i) {
    try {
      Device device;
      checked("nvmlDeviceGetHandleByIndex_v2", i, &device.handle);
      for (const auto& [pid, share] : shares(device)) strangers_.insert(pid);
      devices_.push_back(device);
    } catch (const Unavailable& error) {
      blind_ = fmt::format("on GPU {}, {}", i, error.what());
    }
  }
  if (devices_.empty()) fail<Unavailable>("{}", blind_);
  last_sample_ = Clock::now();
}

std::map<pid_t, double> GpuMeter::shares(Device& device) {
  constexpr const char* name = "nvmlDeviceGetProcessUtilization";
  std::vector<ProcessSample> samples;
  unsigned count = 0;
  int status = insufficient_size;
  for (size_t room = 256; status == insufficient_size && room <= 1 << 20; room *= 4) {
    samples.assign(room, {});
    count = unsigned(room);
    status = call<int>(name, device.handle, samples.data(), &count, device.newest);
  }
  if (status == not_found) return {};
  check(name, status);
  samples.resize(std::min<size_t>(count, samples.size()));
  // Drivers sometimes fill a sample with rubbish.
  std::erase_if(samples, [&](const auto& sample) {
    return sample.time_stamp <= device.newest || sample.kernels > 100;
  });

  std::map<pid_t, double> means;
  for (const ProcessSample& sample : samples) {
    const auto of_this_process = std::ranges::count(samples, sample.pid, &ProcessSample::pid);
    means[pid_t(sample.pid)] += sample.kernels / 100.0 / double(of_this_process);
    device.newest = std::max(device.newest, sample.time_stamp);
  }
  return means;
}

/// A failure to measure the command is no reason to end it.
std::map<pid_t, double> GpuMeter::shares_or_note_why_not(Device& device) {
  try {
    return shares(device);
  } catch (const Unavailable& error) {
    blind_ = error.what();
    return {};
  }
}

void GpuMeter::follow(const std::vector<Task>& processes) {
  for (const Task& process : processes) ours_.insert(process.id);
  loaded_cuda_ = loaded_cuda_ || std::ranges::any_of(processes, has_loaded_cuda);
}

void GpuMeter::sample() {
  const double elapsed = std::chrono::duration<double>(Clock::now() - last_sample_).count();
  last_sample_ = Clock::now();
  seconds_ += elapsed;
  for (Device& device : devices_) {
    double ours = 0;
    double newcomers = 0;
    for (const auto& [pid, share] : shares_or_note_why_not(device)) {
      if (ours_.contains(pid)) {
        ours += share;
      } else if (!loaded_cuda_ || !read_proc(pid, "cmdline").empty()) {
        strangers_.insert(pid);
      } else if (!strangers_.contains(pid)) {
        newcomers += share;
      }
    }
    device.ours += std::min(ours, 1.0) * elapsed;
    device.newcomers += std::min(newcomers, 1.0) * elapsed;
  }
}

GpuUse GpuMeter::use() const {
  const double ours = std::ranges::max(devices_, {}, &Device::ours).ours;
  const double newcomers = std::ranges::max(devices_, {}, &Device::newcomers).newcomers;
  const bool guessed = ours == 0 && newcomers > 0 && !sees_every_process();
  return {seconds_ > 0 ? (guessed ? newcomers : ours) / seconds_ : 0, guessed, blind_};
}

}  // namespace lockstep
