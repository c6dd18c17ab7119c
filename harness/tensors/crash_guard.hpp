#pragma once

#include <array>
#include <csignal>
#include <filesystem>
#include <functional>
#include <string>

namespace lockstep {

/// HDF5 has no checksums on its oldest format, and some damage there crashes the library. While a
/// guard lives, a crash names the file and ends the process as bad input does.
class CrashGuard {
 public:
  explicit CrashGuard(const std::filesystem::path& file);
  CrashGuard(const CrashGuard&) = delete;
  CrashGuard& operator=(const CrashGuard&) = delete;
  ~CrashGuard();

  /// From now on such a crash also writes `contents(message)` to `file`, unless that is empty.
  static void report_to(const std::filesystem::path& file,
                        std::function<std::string(const std::string& message)> contents);

 private:
  static constexpr std::array signals{SIGSEGV, SIGBUS, SIGFPE, SIGABRT};
  std::array<struct sigaction, signals.size()> previous_{};
  stack_t previous_stack_{};
};

}  // namespace lockstep
