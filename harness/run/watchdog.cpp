#include "harness/run/watchdog.hpp"

#include <fmt/core.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <utility>

namespace lockstep {
namespace {

constexpr uint64_t page_bytes = 4096;
constexpr uint64_t pages_per_look = 4096;
constexpr uint64_t least_pages_per_mapping = 32;
constexpr int64_t pages_read_by_word = 32;
constexpr int64_t words_of_a_heartbeat = 128;
constexpr size_t states_remembered = 1 << 20;

template <size_t Count>
uint64_t hash_of(const std::array<uint64_t, Count>& words) {
  return std::hash<std::string_view>()({reinterpret_cast<const char*>(words.data()), sizeof words});
}

/// Where a process keeps its data. A device is best left alone.
std::vector<Mapping> data_of(pid_t pid, bool with_stack) {
  std::vector<Mapping> data = mappings_of(pid);
  std::erase_if(data, [&](const Mapping& mapping) {
    const std::string& path = mapping.path;
    const bool shared_memory = path.starts_with("/dev/shm/") || path.starts_with("/dev/zero");
    return !mapping.access.starts_with("rw") || (path == "[stack]" && !with_stack) ||
           (path.starts_with("/dev/") && !shared_memory);
  });
  return data;
}

/// How many pages of each mapping can be read, if the small ones are to be read whole.
uint64_t share_of_each(const std::vector<Mapping>& data) {
  for (uint64_t share = pages_per_look;; share /= 2) {
    uint64_t total = 0;
    for (const Mapping& part : data) total += std::min(share, (part.end - part.begin) / page_bytes);
    if (total <= pages_per_look || share <= least_pages_per_mapping) return share;
  }
}

bool wants_a_processor(const Task& process) {
  return std::ranges::count(threads_of(process.id), 'R', &Task::state) > 0;
}

}  // namespace

Watchdog::Watchdog(pid_t root, const Patience& patience)
    : root_(root), stall_(patience.stall), max_silence_(patience.silence()) {}

std::chrono::milliseconds Watchdog::interval() const {
  return std::chrono::milliseconds(int(std::clamp(100 * stall_, 50.0, 5000.0)));
}

void Watchdog::progress() {
  silent_ = still_ = cpu_spent_ = 0;
  processes_started_ = 0;
  last_look_ = Clock::now();
}

bool Watchdog::moves_through_a_file(pid_t pid) {
  bool moves = false;
  for (const int number : numbered_entries(fmt::format("/proc/{}/fd", pid))) {
    struct stat file{};
    if (stat(fmt::format("/proc/{}/fd/{}", pid, number).c_str(), &file) != 0) continue;
    if (!S_ISREG(file.st_mode) || file.st_size == 0) continue;
    const int64_t position = proc_field(pid, fmt::format("fdinfo/{}", number), "pos:");
    moves |= is_new(hash_of<3>({file.st_dev, file.st_ino, uint64_t(position)}));
  }
  return moves;
}

bool Watchdog::has_new_data(pid_t pid, bool busy, bool beats) {
  const std::vector<Mapping> data = data_of(pid, busy);
  const uint64_t share = share_of_each(data);
  int64_t changed = 0;
  int64_t words = 0;
  bool spreads = false;
  std::array<uint64_t, page_bytes / sizeof(uint64_t)> page{};
  for (const Mapping& part : data) {
    const uint64_t step = page_bytes * (((part.end - part.begin) / page_bytes + share - 1) / share);
    for (uint64_t address = part.begin; address < part.end; address += step) {
      // Memory that we may not read could be changing, so a busy process gets the benefit of that.
      if (!read_memory(pid, address, page.data(), page_bytes) && errno == EPERM) return busy;
      const uint64_t place = hash_of<2>({uint64_t(pid), address});
      const bool first_visit = is_new(place);
      if (!is_new(hash_of<2>({place, hash_of(page)})) || first_visit) continue;
      if (changed >= pages_read_by_word) continue;
      // A spin can mix a few old values in many ways, so some word must hold a new one.
      const int64_t before = words;
      const bool first_change = is_new(hash_of<1>({place}));
      for (size_t i = 0; i < page.size(); ++i) {
        if (!is_new(hash_of<3>({place, i, page[i]}))) continue;
        ++words;
        spreads |= beats && !first_change && is_new(hash_of<2>({place, i}));
      }
      changed += int(words > before);
    }
  }
  // A heartbeat writes the same few words again and again. Results go to new places.
  return spreads || words > (beats ? words_of_a_heartbeat : 0);
}

bool Watchdog::has_woken(pid_t pid, const Task& thread) {
  const int64_t naps =
      proc_field(pid, fmt::format("task/{}/status", thread.id), "voluntary_ctxt_switches:");
  return is_new(hash_of<2>({uint64_t(naps), uint64_t(thread.id)})) || thread.state == 'R';
}

bool Watchdog::shows_work(const std::vector<Task>& tree, bool busy) {
  std::unordered_set<pid_t> new_parents;
  for (const Task& process : tree) {
    if (process.id == root_ || !is_new(hash_of<1>({uint64_t(process.id)}))) continue;
    ++processes_started_;
    new_parents.insert(process.parent);
  }
  int64_t written = 0;
  bool changes = false;
  for (const Task& process : tree) {
    if (process.id == root_) continue;
    written += proc_field(process.id, "io", "wchar:");
    if (moves_through_a_file(process.id)) progress();
    // Three kinds of change are part of waiting: the heartbeats of other threads beside a blocked
    // main one, the deadlines on its stack, and the process ids that a polling shell notes.
    bool awake = false;
    bool beats = !busy;
    for (const Task& thread : threads_of(process.id)) {
      if (!has_woken(process.id, thread)) continue;
      awake = true;
      beats &= thread.id != process.id;
    }
    if (!busy && (!awake || new_parents.contains(process.id))) continue;
    changes |= has_new_data(process.id, busy, beats);
    if (!beats) continue;
    // A thread's results may pile up in pages that the sample leaves out.
    const auto resident = uint64_t(proc_field(process.id, "status", "RssAnon:"));
    changes |= is_new(hash_of<4>({uint64_t(process.id), resident}));
  }
  if (seen_.size() > states_remembered) seen_.clear();
  // Short jobs, as in a build, end before their memory can be read twice. Polling costs less.
  const bool runs_jobs = processes_started_ >= 3 && cpu_spent_ >= std::max(stall_ / 4, 0.1);
  return std::exchange(bytes_written_, written) < written || changes || runs_jobs;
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
  still_ += counted;
  if (shows_work(tree, cpu > elapsed / 4 || (running && cpu > 0))) {
    still_ = cpu_spent_ = 0;
    processes_started_ = 0;
  }

  if (stalled()) {
    return fmt::format("no progress for {:g} s: the process {}", stall_,
                       spins() ? "spins, and computes nothing new" : "waits, and writes nothing");
  }
  if (silent_ < max_silence_) return std::nullopt;
  return fmt::format(
      "no result or output for {:g} s, though the process works and may only be slow",
      max_silence_);
}

}  // namespace lockstep
