#include "harness/run/watchdog.hpp"

#include <fmt/core.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>

namespace lockstep {
namespace {

constexpr uint64_t page_bytes = 4096;
constexpr uint64_t pages_per_look = 4096;
// A loop that counts its turns changes fewer pages than this, and a computation more.
constexpr int64_t many_pages = 8;
constexpr double stalls_while_counting = 3;
constexpr double stalls_while_silent = 20;
constexpr size_t states_remembered = 1 << 20;

template <size_t Count>
uint64_t hash_of(const std::array<uint64_t, Count>& words) {
  return std::hash<std::string_view>()({reinterpret_cast<const char*>(words.data()), sizeof words});
}

/// The number that follows `key` in a file of the process, or 0.
int64_t field(pid_t pid, const std::string& file, const std::string& key) {
  const std::string text = read_proc(pid, file);
  const size_t at = text.find(key);
  return at == std::string::npos ? 0 : std::strtoll(&text[at + key.size()], nullptr, 10);
}

/// Where a process keeps its data. Its stack changes in any loop, and a device is best left alone.
std::vector<Mapping> data_of(pid_t pid) {
  std::vector<Mapping> data = mappings_of(pid);
  std::erase_if(data, [](const Mapping& mapping) {
    return mapping.access != "rw-p" || mapping.path == "[stack]" ||
           mapping.path.starts_with("/dev/");
  });
  return data;
}

/// How many pages of each mapping can be read, if the small ones are to be read whole.
uint64_t share_of_each(const std::vector<Mapping>& data) {
  for (uint64_t share = pages_per_look;; share /= 2) {
    uint64_t total = 0;
    for (const Mapping& part : data) total += std::min(share, (part.end - part.begin) / page_bytes);
    if (total <= pages_per_look || share <= 4 * many_pages) return share;
  }
}

bool wants_a_processor(const Task& process) {
  return std::ranges::count(threads_of(process.id), 'R', &Task::state) > 0;
}

}  // namespace

Watchdog::Watchdog(pid_t root, const Patience& patience)
    : root_(root),
      stall_(patience.stall),
      max_silence_(patience.max_silence.value_or(stalls_while_silent * stall_)) {}

std::chrono::milliseconds Watchdog::interval() const {
  return std::chrono::milliseconds(int(std::clamp(100 * stall_, 50.0, 5000.0)));
}

void Watchdog::progress() {
  silent_ = shallow_ = still_ = cpu_spent_ = 0;
  processes_started_ = 0;
  last_look_ = Clock::now();
}

bool Watchdog::moves_through_a_file(pid_t pid) {
  bool moves = false;
  for (const int number : numbered_entries(fmt::format("/proc/{}/fd", pid))) {
    struct stat file{};
    if (stat(fmt::format("/proc/{}/fd/{}", pid, number).c_str(), &file) != 0) continue;
    if (!S_ISREG(file.st_mode) || file.st_size == 0) continue;
    const int64_t position = field(pid, fmt::format("fdinfo/{}", number), "pos:");
    moves |= is_new(hash_of<3>({file.st_dev, file.st_ino, uint64_t(position)}));
  }
  return moves;
}

int64_t Watchdog::pages_with_new_data(pid_t pid) {
  const std::vector<Mapping> data = data_of(pid);
  const uint64_t share = share_of_each(data);
  int64_t changed = 0;
  std::array<uint64_t, page_bytes / sizeof(uint64_t)> page{};
  for (const Mapping& part : data) {
    const uint64_t step = page_bytes * (((part.end - part.begin) / page_bytes + share - 1) / share);
    for (uint64_t address = part.begin; address < part.end; address += step) {
      // Memory that we may not read could be changing, so the process gets the benefit of that.
      if (!read_memory(pid, address, page.data(), page_bytes) && errno == EPERM) return many_pages;
      const uint64_t place = hash_of<2>({uint64_t(pid), address});
      const bool first_visit = is_new(place);
      changed += int(is_new(hash_of<2>({place, hash_of(page)})) && !first_visit);
    }
  }
  return changed;
}

void Watchdog::weigh_work(const std::vector<Task>& tree, bool ran) {
  int64_t pages = 0;
  int64_t written = 0;
  bool moves = false;
  for (const Task& process : tree) {
    if (process.id == root_) continue;
    processes_started_ += int(is_new(hash_of<1>({uint64_t(process.id)})));
    written += field(process.id, "io", "wchar:");
    moves |= moves_through_a_file(process.id);
    if (ran && pages < many_pages) pages += pages_with_new_data(process.id);
  }
  // Short jobs, as in a build, end before their memory can be read twice. Polling costs less.
  const bool runs_jobs = processes_started_ >= 3 && cpu_spent_ >= std::max(stall_ / 4, 0.1);
  if (pages > 0) still_ = 0;
  if (pages >= many_pages || runs_jobs || written > bytes_written_) {
    shallow_ = still_ = cpu_spent_ = 0;
    processes_started_ = 0;
  }
  bytes_written_ = written;
  if (moves) progress();
  if (seen_.size() > states_remembered) seen_.clear();
}

std::optional<std::string> Watchdog::look() {
  using Seconds = std::chrono::duration<double>;
  if (Clock::now() - last_look_ < interval()) return std::nullopt;
  // A longer gap means that we were stopped too, as by Ctrl-Z.
  const double elapsed = std::min<Seconds>(Clock::now() - last_look_, 4 * interval()).count();
  last_look_ = Clock::now();

  const std::vector<Task> tree = process_tree(root_);
  double cpu_seconds = 0;
  for (const Task& process : tree) cpu_seconds += process.cpu_seconds;
  const double cpu = std::clamp(cpu_seconds - cpu_seconds_, 0.0, elapsed);
  cpu_seconds_ = cpu_seconds;
  cpu_spent_ += cpu;
  // On a crowded machine, time spent in the queue for a processor is not held against it.
  const bool running = std::ranges::any_of(tree, wants_a_processor);
  const double counted = running ? std::max(cpu, elapsed / 20) : elapsed;
  silent_ += counted;
  shallow_ += counted;
  still_ += counted;
  weigh_work(tree, running || cpu > elapsed / 4);

  if (still_ >= stall_) {
    return fmt::format("no progress for {:g} s: {}", stall_,
                       cpu_spent_ > shallow_ / 2 ? "it spins, and computes nothing new"
                                                 : "it waits, and writes nothing");
  }
  if (shallow_ >= stalls_while_counting * stall_) {
    return fmt::format("no progress for {:g} s: it spins, and changes little more than a counter",
                       stalls_while_counting * stall_);
  }
  if (silent_ < max_silence_) return std::nullopt;
  return fmt::format("no result or output for {:g} s, though it is busy and may only be slow",
                     max_silence_);
}

}  // namespace lockstep
