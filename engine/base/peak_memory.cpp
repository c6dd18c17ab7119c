#include "engine/base/peak_memory.hpp"

#include <algorithm>
#include <cstdlib>
#include <ctime>
#include <filesystem>
#include <fstream>
#include <map>
#include <optional>
#include <sstream>
#include <string>
#include <vector>

namespace lockstep {
namespace {

/// Empty if the process has ended.
std::string proc_text(pid_t pid, const char* name) {
  std::ostringstream text;
  text << std::ifstream("/proc/" + std::to_string(pid) + "/" + name).rdbuf();
  return text.str();
}

/// Of a line such as "VmRSS:  12 kB".
std::optional<int64_t> proc_bytes(const std::string& text, const std::string& key) {
  const size_t at = text.find("\n" + key + ":");
  if (at == std::string::npos) return std::nullopt;
  return 1024 * std::strtoll(&text[at + key.size() + 2], nullptr, 10);
}

std::vector<pid_t> processes_below(pid_t ancestor) {
  std::multimap<pid_t, pid_t> children;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator("/proc", ignored)) {
    const auto pid = pid_t(std::strtol(entry.path().filename().c_str(), nullptr, 10));
    const std::string stat = pid > 0 ? proc_text(pid, "stat") : "";
    const size_t name_end = stat.rfind(')');  // "PID (NAME) STATE PARENT"
    if (name_end == std::string::npos || name_end + 4 >= stat.size()) continue;
    children.emplace(pid_t(std::strtol(&stat[name_end + 4], nullptr, 10)), pid);
  }
  std::vector<pid_t> found{ancestor};
  for (size_t i = 0; i < found.size(); ++i) {
    while (const auto child = children.extract(found[i])) found.push_back(child.mapped());
  }
  found.erase(found.begin());
  return found;
}

/// Anonymous and shared memory is divided among those that map it. Files are not, since a library's
/// share depends on what else the machine runs: the process that maps most stands for all.
int64_t memory_together(const std::vector<pid_t>& processes) {
  int64_t own = 0;
  int64_t files = 0;
  for (const pid_t pid : processes) {
    const std::string status = proc_text(pid, "status");
    const std::string shares = proc_text(pid, "smaps_rollup");
    const int64_t mapped = proc_bytes(status, "RssFile").value_or(0);
    files = std::max(files, mapped);
    if (const std::optional<int64_t> anonymous = proc_bytes(shares, "Pss_Anon")) {
      own += *anonymous + proc_bytes(shares, "Pss_Shmem").value_or(0);
    } else {  // before Linux 5.3, or another user's process
      own += proc_bytes(status, "VmRSS").value_or(0) - mapped;
    }
  }
  return own + files;
}

/// By the clock, one wait for a core would put off the next look for long.
std::chrono::nanoseconds time_on_processor() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

}  // namespace

void PeakMemory::sample() {
  const auto now = std::chrono::steady_clock::now();
  if (now < next_) return;
  const std::chrono::nanoseconds start = time_on_processor();
  const std::vector<pid_t> processes = processes_below(ancestor_);
  int64_t at_most = 0;
  for (const pid_t pid : processes) {
    const std::string status = proc_text(pid, "status");
    peak_ = std::max(peak_, proc_bytes(status, "VmHWM").value_or(0));
    at_most += proc_bytes(status, "VmRSS").value_or(0);
  }
  // The shares are dear, since the kernel walks every page for them.
  if (const int64_t seen = at_most > peak_ ? memory_together(processes) : 0; seen > peak_) {
    // Pages count twice if a process starts or ends during a look, so a second one must agree.
    peak_ = std::max(peak_, std::min(seen, memory_together(processes)));
  }
  next_ = now + 20 * (time_on_processor() - start);
}

}  // namespace lockstep
