// What /proc tells of a process. A process may end at any moment, and then these find nothing.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace lockstep {

/// The contents of /proc/PID/NAME, or "".
std::string read_proc(pid_t pid, const std::string& name);

/// The number that follows `key` in that file, or 0.
int64_t proc_field(pid_t pid, const std::string& name, const std::string& key);

/// The entries of a folder below /proc whose names are numbers, in ascending order.
std::vector<int> numbered_entries(const std::string& folder);

/// A process, or one of its threads.
struct Task {
  pid_t id = 0;
  pid_t parent = 0;
  std::string name;
  char state = 0;          ///< As ps shows it: R runs or wants to, S sleeps, T is stopped...
  double cpu_seconds = 0;  ///< With those of the children that it has waited for.
};

std::vector<Task> threads_of(pid_t pid);
/// `root` itself, and then everything below it.
std::vector<Task> process_tree(pid_t root);
/// What is below `root`, as far as it is alive.
std::vector<Task> descendants_of(pid_t root);

struct Mapping {
  uint64_t begin = 0;
  uint64_t end = 0;
  std::string access;  ///< Such as "r-xp".
  uint64_t inode = 0;
  std::string path;  ///< A file, a name such as "[heap]", or nothing.
};

std::vector<Mapping> mappings_of(pid_t pid);

/// As it was when the process started.
std::map<std::string, std::string> environment_of(pid_t pid);
std::vector<std::string> arguments_of(pid_t pid);

/// False if the system refuses, or nothing is there.
bool read_memory(pid_t pid, uint64_t address, void* destination, size_t bytes);

}  // namespace lockstep
