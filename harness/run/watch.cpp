#include "harness/run/watch.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <termios.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <cstdlib>
#include <map>
#include <set>
#include <utility>

#include "engine/base/text.hpp"

namespace lockstep {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

constexpr auto time_to_clean_up = 5s;

/// Carries one of the command's streams to ours.
class Relay {
 public:
  explicit Relay(int destination) : destination_(destination) {
    if (!isatty(destination) || !open_terminal()) std::tie(reader_, writer_) = open_pipe();
    fcntl(reader_->descriptor(), F_SETFL, O_NONBLOCK);
  }

  int source() const { return reader_ ? reader_->descriptor() : -1; }
  int inlet() const { return writer_->descriptor(); }

  /// Whether there was anything to pass on.
  bool pump() {
    std::array<char, 1 << 16> block;
    const ssize_t count = read(source(), block.data(), block.size());
    for (ssize_t done = 0; done < count;) {
      pollfd room{destination_, POLLOUT};
      poll(&room, 1, -1);
      const ssize_t written = write(destination_, &block[done], count - done);
      if (written < 0 && errno != EINTR && errno != EAGAIN) {
        reader_.reset();  // the command learns that nobody listens, as it would without us
        break;
      }
      done += std::max<ssize_t>(written, 0);
    }
    return count > 0;
  }

 private:
  /// A program buffers less and draws progress bars if it sees a terminal.
  bool open_terminal() {
    const int master = posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC);
    if (master < 0) return false;
    reader_ = std::make_unique<File>(master, "a terminal");
    const int other =
        unlockpt(source()) == 0 ? ioctl(source(), TIOCGPTPEER, O_RDWR | O_NOCTTY | O_CLOEXEC) : -1;
    if (other < 0) return false;
    writer_ = std::make_unique<File>(other, "a terminal");
    termios modes{};
    tcgetattr(inlet(), &modes);
    modes.c_oflag &= ~OPOST;  // the real terminal translates the line ends
    tcsetattr(inlet(), TCSANOW, &modes);
    winsize size{};
    if (ioctl(destination_, TIOCGWINSZ, &size) == 0) ioctl(inlet(), TIOCSWINSZ, &size);
    return true;
  }

  int destination_;
  Descriptor reader_;
  Descriptor writer_;
};

/// One for both streams if they go to one place, so that their lines keep their order.
std::vector<Relay> open_relays() {
  struct stat out{};
  struct stat err{};
  fstat(STDOUT_FILENO, &out);
  fstat(STDERR_FILENO, &err);
  std::vector<Relay> relays;
  relays.emplace_back(STDOUT_FILENO);
  if (out.st_dev != err.st_dev || out.st_ino != err.st_ino) relays.emplace_back(STDERR_FILENO);
  return relays;
}

/// Holds back the signals that would end us, and lets the last one take effect when it goes.
class Interruptions {
 public:
  Interruptions() {
    struct sigaction note{};
    note.sa_flags = SA_SIGINFO;
    note.sa_sigaction = [](int signal, siginfo_t* origin, void*) {
      if (signal == SIGPIPE) return;
      // The terminal signals the whole group, so the command has that one already.
      if (origin->si_code != SI_KERNEL) to_pass_on = signal;
      received = signal;
    };
    for (const int signal : {SIGINT, SIGTERM, SIGHUP, SIGPIPE}) {
      sigaction(signal, nullptr, &before_[signal]);
      if (before_[signal].sa_handler != SIG_IGN) sigaction(signal, &note, nullptr);
    }
  }
  Interruptions(const Interruptions&) = delete;
  Interruptions& operator=(const Interruptions&) = delete;
  ~Interruptions() {
    for (const auto& [signal, action] : before_) sigaction(signal, &action, nullptr);
    if (const int signal = received.exchange(0)) std::raise(signal);
  }

  /// Whether the command has been told to stop, and has had its time to do so.
  bool overdue(const Child& child) {
    const int signal = to_pass_on.exchange(0);
    if (signal != 0 && !child.termination()) kill(child.pid(), signal);
    if (received == 0) undisturbed_ = Clock::now();
    return Clock::now() - undisturbed_ > time_to_clean_up;
  }

 private:
  static inline std::atomic<int> received;
  static inline std::atomic<int> to_pass_on;
  std::map<int, struct sigaction> before_;
  Clock::time_point undisturbed_ = Clock::now();
};

/// `files` are named as /proc names them.
bool holds_any(pid_t pid, const std::set<std::string>& files) {
  const std::string folder = fmt::format("/proc/{}/fd/", pid);
  return std::ranges::any_of(numbered_entries(folder), [&](int number) {
    std::error_code gone;
    return files.contains(fs::read_symlink(folder + std::to_string(number), gone));
  });
}

/// A daemon that takes requests: it has left our session, and holds a socket that listens.
bool is_server(pid_t pid) {
  if (getsid(pid) == getsid(0)) return false;
  std::set<std::string> listening;
  for (const std::string table : {"tcp", "tcp6", "unix"}) {
    for (const std::string& line : split(read_proc(pid, "net/" + table), "\n")) {
      const std::vector<std::string> columns = split(line, " ");
      const size_t inode = table == "unix" ? 6 : 9;
      if (columns.size() > inode && columns[3] == (table == "unix" ? "00010000" : "0A")) {
        listening.insert(fmt::format("socket:[{}]", columns[inode]));
      }
    }
  }
  return holds_any(pid, listening);
}

/// Such a process has no work of its own to lose.
bool only_sleeps(const Task& task) {
  const std::vector<std::string> words = arguments_of(task.id);
  return !words.empty() && fs::path(words[0]).filename() == "sleep";
}

/// A handler for this signal in particular. Go and a shell's EXIT trap catch even SIGXCPU.
bool handles_sigterm(pid_t pid) {
  const std::string status = read_proc(pid, "status");
  const size_t at = status.find("SigCgt:");
  const uint64_t caught = at == std::string::npos ? 0 : std::strtoull(&status[at + 7], nullptr, 16);
  return (caught >> (SIGTERM - 1) & 1) != 0 && (caught >> (SIGXCPU - 1) & 1) == 0;
}

class Supervisor {
 public:
  Supervisor(const WatchRequest& request, const Wiring& wiring, std::vector<Relay>& relays,
             Interruptions& interruptions)
      : request_(request),
        relays_(relays),
        interruptions_(interruptions),
        child_(process_of(request), wiring),
        watchdog_(child_.keeper(), request.patience) {}

  void follow_command(std::optional<GpuMeter>& meter, WatchReport& report) {
    const Clock::time_point start = Clock::now();
    for (Clock::time_point listed; !child_.termination() && goes_on();) {
      if (Clock::now() - listed >= tick()) {
        listed = Clock::now();
        const std::vector<Task> tasks = descendants_of(child_.keeper());
        note_handlers(tasks);
        if (meter) meter->follow(tasks);
        if (meter && meter->due()) meter->sample();
      }
      step();
    }
    report.end = child_.termination().value_or(
        Termination{128 + SIGKILL, true, Seconds(Clock::now() - start).count()});
    if (meter) meter->sample();
    if (meter) report.gpu = meter->use();
    if (report.end.hung) report.hang = hang_;
    if (report.end.hung) examine(descendants_of(child_.keeper()), report);
  }

  /// What the command left running may be saving its results.
  void follow_leftovers(WatchReport& report) {
    hang_.clear();
    watchdog_.progress();
    const Clock::time_point start = Clock::now();
    period_start_ = start;
    const int64_t written_before = written(true);
    std::vector<Task> left = descendants_of(child_.keeper());
    note_handlers(left);
    // A shell runs its trap only when the command that it waits for has ended.
    std::set<pid_t> napping;
    for (const Task& task : left) {
      if (only_sleeps(task)) napping.insert(task.parent);
    }
    bool wrote = false;
    // One look may miss a process that is being adopted.
    for (int idle_looks = 0, said = 0; !child_.all_ended() && idle_looks < 2 && goes_on();) {
      wrote |= step();
      wrote |= written(true) > written_before;
      if (hang_.empty()) end_a_trickle();
      left = descendants_of(child_.keeper());
      std::erase_if(left, only_sleeps);
      idle_looks = left.empty() ? idle_looks + 1 : 0;
      if (Clock::now() - start < 1s || std::exchange(said, 1) != 0) continue;
      std::ranges::for_each(left, request_.on_leftover);
    }
    for (Relay& relay : relays_) wrote |= relay.pump();
    // Nobody can see a signal between two other processes. A failure, though, says something.
    for (const Orphan& orphan : child_.failed_orphans()) {
      const bool at_once =
          orphan.end.seconds < report.end.seconds + 1 || napping.contains(orphan.id);
      const bool stopped =
          handlers_.contains(orphan.id) && at_once && !wrote && orphan.end.code < 126;
      (stopped ? report.stopped : report.failed_orphans).push_back(orphan);
    }
    if (hang_.empty() || child_.all_ended()) return;
    report.hang = hang_;
    report.spun = watchdog_.spins();
    if (watchdog_.stalled() && !report.spun && can_outlive_us(left)) {
      send(child_.descriptor(), "", 1, MSG_NOSIGNAL);  // the keeper lets them go
      report.servers = left;
    } else {
      report.killed = left;
      examine(left, report);
    }
  }

 private:
  static Process process_of(const WatchRequest& request) {
    Process process{request.command};
    // Output that waits in a buffer would look like silence.
    if (!std::getenv("PYTHONUNBUFFERED")) process.environment = {"PYTHONUNBUFFERED=1"};
    return process;
  }

  static void examine(const std::vector<Task>& processes, WatchReport& report) {
    for (const Task& process : processes) {
      std::ranges::move(find_problems(process.id), std::back_inserter(report.problems));
      std::ranges::move(stacks_of(process.id), std::back_inserter(report.stacks));
    }
    report.python = python_stacks_of(processes);
  }

  void note_handlers(const std::vector<Task>& tasks) {
    for (const Task& task : tasks) {
      if (handles_sigterm(task.id)) handlers_.insert(task.id);
    }
  }

  /// Servers and their children, unless they hold our relays: their next line would kill them.
  bool can_outlive_us(const std::vector<Task>& tasks) const {
    std::set<std::string> inlets;
    for (const Relay& relay : relays_) {
      inlets.insert(fs::read_symlink(fmt::format("/proc/self/fd/{}", relay.inlet())));
    }
    return std::ranges::all_of(tasks, [&](const Task& task) {
      return (task.parent != child_.keeper() || is_server(task.id)) && !holds_any(task.id, inlets);
    });
  }

  /// The keeper's count holds those of the processes that have ended.
  int64_t written(bool with_ended) const {
    int64_t bytes = 0;
    for (const Task& task : process_tree(child_.keeper())) {
      if (with_ended || task.id != child_.keeper()) bytes += proc_field(task.id, "io", "wchar:");
    }
    return bytes;
  }

  std::chrono::milliseconds tick() const { return std::min(watchdog_.interval(), 200ms); }
  bool goes_on() { return hang_.empty() && !interruptions_.overdue(child_); }

  /// Whether there was output.
  bool step() {
    std::vector<pollfd> events{{child_.descriptor(), POLLIN}};
    for (const Relay& relay : relays_) events.push_back({relay.source(), POLLIN});
    poll(events.data(), events.size(), int(tick().count()));
    bool output = false;
    for (Relay& relay : relays_) output |= relay.pump();
    if (output) watchdog_.progress();
    hang_ = watchdog_.look().value_or("");
    child_.update();
    return output;
  }

  /// A monitor that was left running logs for ever, but far less than a save writes.
  void end_a_trickle() {
    constexpr double least_bytes_a_second = 1e5;
    const double period = request_.patience.silence();
    if (Seconds(Clock::now() - period_start_).count() < period) return;
    period_start_ = Clock::now();
    const int64_t before = std::exchange(written_, written(false));
    if (std::abs(double(written_ - before)) >= least_bytes_a_second * period) return;
    hang_ = fmt::format("no end, and little written, in {:g} s", period);
  }

  const WatchRequest& request_;
  std::vector<Relay>& relays_;
  Interruptions& interruptions_;
  Child child_;
  Watchdog watchdog_;
  std::string hang_;
  Clock::time_point period_start_;
  int64_t written_ = 0;
  std::set<pid_t> handlers_;  ///< Those that were seen to handle SIGTERM.
};

}  // namespace

WatchReport watch_command(const WatchRequest& request) {
  std::optional<GpuMeter> meter;
  if (request.min_gpu_util) meter.emplace();
  std::vector<Relay> relays = open_relays();
  Interruptions interruptions;
  WatchReport report;
  {
    const Wiring wiring{{-1, relays.front().inlet(), relays.back().inlet()}};
    Supervisor supervisor(request, wiring, relays, interruptions);
    supervisor.follow_command(meter, report);
    if (!report.end.hung) supervisor.follow_leftovers(report);
  }
  for (Relay& relay : relays) {
    while (relay.pump()) continue;
  }
  return report;
}

}  // namespace lockstep
