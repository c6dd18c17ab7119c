#include "harness/doctor/procfs.hpp"

#include <fmt/core.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "engine/base/text.hpp"

namespace lockstep {
namespace {

std::vector<std::string> ended_by_nulls(const std::string& text) {
  std::vector<std::string> words;
  std::istringstream stream(text);
  for (std::string word; std::getline(stream, word, '\0');) words.push_back(word);
  return words;
}

void add_task(pid_t id, const std::string& stat, std::vector<Task>& tasks) {
  // The name may itself hold spaces and brackets.
  const size_t open = stat.find('(');
  const size_t close = stat.rfind(')');
  if (close == std::string::npos) return;
  const std::vector<std::string> fields = split(stat.substr(close + 1), " ");
  if (fields.size() < 15) return;
  double ticks = 0;
  for (size_t i = 11; i < 15; ++i) ticks += std::stod(fields[i]);
  tasks.push_back({id, std::stoi(fields[1]), stat.substr(open + 1, close - open - 1), fields[0][0],
                   ticks / double(sysconf(_SC_CLK_TCK))});
}

}  // namespace

std::string read_proc(pid_t pid, const std::string& name) {
  std::ostringstream text;
  text << std::ifstream(fmt::format("/proc/{}/{}", pid, name)).rdbuf();
  return text.str();
}

int64_t proc_field(pid_t pid, const std::string& name, const std::string& key) {
  const std::string text = read_proc(pid, name);
  const size_t at = text.find(key);
  return at == std::string::npos ? 0 : std::strtoll(&text[at + key.size()], nullptr, 10);
}

std::vector<int> numbered_entries(const std::string& folder) {
  std::vector<int> numbers;
  std::error_code gone;
  for (std::filesystem::directory_iterator entry(folder, gone), end; !gone && entry != end;
       entry.increment(gone)) {
    const std::string name = entry->path().filename();
    if (name.find_first_not_of("0123456789") == std::string::npos) {
      numbers.push_back(std::stoi(name));
    }
  }
  std::ranges::sort(numbers);
  return numbers;
}

std::vector<Task> threads_of(pid_t pid) {
  std::vector<Task> threads;
  for (const pid_t id : numbered_entries(fmt::format("/proc/{}/task", pid))) {
    add_task(id, read_proc(pid, fmt::format("task/{}/stat", id)), threads);
  }
  return threads;
}

std::vector<Task> process_tree(pid_t root) {
  // Only some kernels list a thread's children. On the others every process has to be read.
  static const bool listed = access("/proc/thread-self/children", R_OK) == 0;
  std::vector<Task> all;
  if (!listed) {
    for (const pid_t id : numbered_entries("/proc")) add_task(id, read_proc(id, "stat"), all);
  }
  std::vector<Task> tree;
  add_task(root, read_proc(root, "stat"), tree);
  for (size_t i = 0; i < tree.size(); ++i) {
    const pid_t parent = tree[i].id;
    for (const Task& task : all) {
      if (task.parent == parent) tree.push_back(task);
    }
    if (!listed) continue;
    for (const pid_t thread : numbered_entries(fmt::format("/proc/{}/task", parent))) {
      std::istringstream children(read_proc(parent, fmt::format("task/{}/children", thread)));
      for (pid_t id = 0; children >> id;) add_task(id, read_proc(id, "stat"), tree);
    }
  }
  return tree;
}

std::vector<Task> descendants_of(pid_t root) {
  std::vector<Task> tree = process_tree(root);
  std::erase_if(tree, [&](const Task& task) {
    // A process whose first thread has ended looks dead, though the others run.
    return task.id == root || (task.state == 'Z' && threads_of(task.id).size() <= 1);
  });
  return tree;
}

std::vector<Mapping> mappings_of(pid_t pid) {
  std::vector<Mapping> mappings;
  for (const std::string& line : split(read_proc(pid, "maps"), "\n")) {
    Mapping& mapping = mappings.emplace_back();
    std::istringstream fields(line);
    std::string unused;
    char dash = 0;
    fields >> std::hex >> mapping.begin >> dash >> mapping.end >> mapping.access >> unused >>
        unused >> std::dec >> mapping.inode >> std::ws;
    std::getline(fields, mapping.path);
  }
  return mappings;
}

std::map<std::string, std::string> environment_of(pid_t pid) {
  std::map<std::string, std::string> variables;
  for (const std::string& entry : ended_by_nulls(read_proc(pid, "environ"))) {
    const size_t equals = entry.find('=');
    if (equals == std::string::npos) continue;
    variables.emplace(entry.substr(0, equals), entry.substr(equals + 1));
  }
  return variables;
}

std::vector<std::string> arguments_of(pid_t pid) {
  return ended_by_nulls(read_proc(pid, "cmdline"));
}

bool read_memory(pid_t pid, uint64_t address, void* destination, size_t bytes) {
  const iovec here{destination, bytes};
  const iovec there{std::bit_cast<void*>(address), bytes};
  return process_vm_readv(pid, &here, 1, &there, 1, 0) == ssize_t(bytes);
}

}  // namespace lockstep
