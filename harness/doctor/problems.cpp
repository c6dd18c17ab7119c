#include "harness/doctor/problems.hpp"

#include <fmt/core.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <filesystem>
#include <fstream>
#include <thread>

#include "engine/base/text.hpp"
#include "engine/core/machine.hpp"
#include "harness/doctor/libraries.hpp"
#include "harness/doctor/procfs.hpp"

namespace lockstep {
namespace {

using Environment = std::map<std::string, std::string>;

/// How many processors' worth of time its control groups allow, or 0 if they set no limit.
int64_t quota_of(pid_t pid) {
  int64_t least = 0;
  for (const std::string& line : split(read_proc(pid, "cgroup"), "\n")) {
    if (!line.starts_with("0::/")) continue;
    for (std::filesystem::path group = line.substr(3);; group = group.parent_path()) {
      double allowed = 0;
      double period = 0;
      if (std::ifstream("/sys/fs/cgroup" + group.string() + "/cpu.max") >> allowed >> period) {
        const auto cores = int64_t(std::ceil(allowed / period));
        least = least == 0 ? cores : std::min(least, cores);
      }
      if (group == group.parent_path()) break;
    }
  }
  return least;
}

int64_t cores_of(pid_t pid, const std::vector<Task>& threads) {
  // Threads may each be bound to a core of their own.
  cpu_set_t all{};
  for (const Task& thread : threads) {
    cpu_set_t own{};
    if (sched_getaffinity(thread.id, sizeof own, &own) == 0) CPU_OR(&all, &all, &own);
  }
  const int64_t bound = CPU_COUNT(&all) > 0 ? CPU_COUNT(&all) : std::thread::hardware_concurrency();
  const int64_t quota = quota_of(pid);
  return quota > 0 ? std::min(bound, quota) : bound;
}

void find_too_many_threads(pid_t pid, const Environment& environment,
                           std::vector<Problem>& problems) {
  const std::vector<Task> threads = threads_of(pid);
  const int64_t cores = cores_of(pid, threads);
  const std::string room = fmt::format("it may use {} core{}", cores, cores == 1 ? "" : "s");
  bool asked = false;
  for (const char* name : {"OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "GOTO_NUM_THREADS",
                           "MKL_NUM_THREADS", "BLIS_NUM_THREADS"}) {
    const auto set = environment.find(name);
    if (set == environment.end() || std::strtol(set->second.c_str(), nullptr, 10) <= cores) {
      continue;
    }
    asked = true;
    problems.push_back({"too-many-threads",
                        fmt::format("{} is {}, but {}", name, set->second, room),
                        fmt::format("set {}={}", name, cores)});
  }
  if (!asked && pid == getpid() && thread_count() > int(std::thread::hardware_concurrency())) {
    problems.push_back({"too-many-threads",
                        fmt::format("--threads is {}, but {}", thread_count(), room),
                        fmt::format("give --threads {}", cores)});
  }
  // Sleeping threads cost nothing, and many a healthy program has dozens.
  if (asked || pid == getpid() || std::ssize(threads) <= cores) return;
  std::array<int64_t, 9> running{};
  for (int64_t& count : running) {
    count = std::ranges::count(threads_of(pid), 'R', &Task::state);
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  std::ranges::sort(running);
  const int64_t usual = running[running.size() / 2];
  if (usual <= cores) return;
  problems.push_back(
      {"too-many-threads", fmt::format("{} threads want to run at once, but {}", usual, room),
       fmt::format("limit its pools to {} in all, as with OMP_NUM_THREADS. A thread that spins "
                   "at a barrier keeps out the one that it waits for",
                   cores)});
}

struct PrecisionSetting {
  const char* name;
  std::string_view harmless;  ///< Values, in lower case and between spaces.
  const char* effect;
};

constexpr const char* lowers_onednn = "lets oneDNN compute f32 in a narrower type";
constexpr std::array<PrecisionSetting, 11> precision_settings{{
    {"NVIDIA_TF32_OVERRIDE", " 0 ", "leaves cuBLAS and cuDNN free to round f32 operands to TF32"},
    {"TORCH_ALLOW_TF32_CUBLAS_OVERRIDE", " 0 ", "makes PyTorch multiply f32 matrices in TF32"},
    {"CUBLAS_EMULATE_SINGLE_PRECISION", " 0 ", "lets cuBLAS emulate f32 products with bf16 ones"},
    {"ONEDNN_DEFAULT_FPMATH_MODE", " strict ", lowers_onednn},
    {"DNNL_DEFAULT_FPMATH_MODE", " strict ", lowers_onednn},
    {"MKL_BLAS_COMPUTE_MODE", " standard ", "lets MKL multiply f32 in a narrower type"},
    {"TF_ENABLE_AUTO_MIXED_PRECISION", " 0 false ", "makes TensorFlow run f32 ops in f16"},
    {"TF_FP16_MATMUL_USE_FP32_COMPUTE", " 1 true ", "makes TensorFlow add f16 products in f16"},
    {"TF_FP16_CONV_USE_FP32_COMPUTE", " 1 true ", "makes TensorFlow add f16 products in f16"},
    {"JAX_DEFAULT_MATMUL_PRECISION", " highest float32 ", "lets JAX multiply f32 in fewer bits"},
    {"XLA_USE_BF16", " 0 ", "makes PyTorch/XLA store f32 tensors as bf16"},
}};

void find_precision_settings(const Environment& environment, std::vector<Problem>& problems) {
  const auto add = [&](const std::string& name, const std::string& value, const char* effect) {
    problems.push_back({"precision-setting", fmt::format("{}={} {}", name, value, effect),
                        fmt::format("unset {}, or expect results that differ from f32's", name)});
  };
  for (const auto& [name, value] : environment) {
    std::string word = " " + value + " ";
    std::ranges::transform(word, word.begin(), [](unsigned char c) { return std::tolower(c); });
    for (const PrecisionSetting& setting : precision_settings) {
      if (name != setting.name || value.empty()) continue;
      if (setting.harmless.find(word) == std::string_view::npos) add(name, value, setting.effect);
    }
    const bool builds_kernels = name == "POCL_EXTRA_BUILD_FLAGS" ||
                                name == "AMD_OCL_BUILD_OPTIONS_APPEND" ||
                                name == "NVCC_APPEND_FLAGS" || name == "NVCC_PREPEND_FLAGS";
    constexpr std::array loose{"fast", "unsafe-math", "finite-math", "denorms-are-zero",
                               "ftz=true"};
    if (builds_kernels && std::ranges::any_of(loose, [&](const char* flag) {
          return word.find(flag) != std::string::npos;
        })) {
      add(name, value, "builds device kernels with looser arithmetic");
    }
  }
}

}  // namespace

std::vector<Examination> examine_quietly(pid_t pid) {
  const Environment environment = environment_of(pid);
  Examination threads{"threads"};
  find_too_many_threads(pid, environment, threads.problems);
  Examination variables{"variables"};
  find_precision_settings(environment, variables.problems);
  return {threads, examine_libraries(pid), variables};
}

std::vector<Problem> find_problems(pid_t pid) {
  std::vector<Problem> problems;
  for (const Examination& part : examine_quietly(pid)) {
    problems.insert(problems.end(), part.problems.begin(), part.problems.end());
  }
  return problems;
}

}  // namespace lockstep
