#include "harness/run/watch.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/ioctl.h>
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
  const std::string folder = fmt::format("/proc/{}/fd/", pid);
  return std::ranges::any_of(numbered_entries(folder), [&](int number) {
    std::error_code gone;
    return listening.contains(fs::read_symlink(folder + std::to_string(number), gone));
  });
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
      if (meter && Clock::now() - listed >= tick()) {
        listed = Clock::now();
        meter->follow(descendants_of(child_.keeper()));
        if (meter->due()) meter->sample();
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
    for (bool said = false; !child_.all_ended() && goes_on();) {
      step();
      if (hang_.empty()) end_a_trickle();
      if (Clock::now() - start < 1s || std::exchange(said, true)) continue;
      for (const Task& task : descendants_of(child_.keeper())) request_.on_leftover(task);
    }
    report.failed_orphans = child_.failed_orphans();
    if (hang_.empty() || child_.all_ended()) return;
    report.hang = hang_;
    report.spun = watchdog_.spins();
    for (const Task& task : descendants_of(child_.keeper())) {
      const bool serves =
          std::ranges::count(report.servers, task.parent, &Task::id) > 0 || is_server(task.id);
      const bool idle = watchdog_.stalled() && !report.spun;
      (serves && idle ? report.servers : report.killed).push_back(task);
    }
    examine(report.killed, report);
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
  }

  std::chrono::milliseconds tick() const { return std::min(watchdog_.interval(), 200ms); }
  bool goes_on() { return hang_.empty() && !interruptions_.overdue(child_); }

  void step() {
    std::vector<pollfd> events{{child_.descriptor(), POLLIN}};
    for (const Relay& relay : relays_) events.push_back({relay.source(), POLLIN});
    poll(events.data(), events.size(), int(tick().count()));
    for (Relay& relay : relays_) {
      if (relay.pump()) watchdog_.progress();
    }
    hang_ = watchdog_.look().value_or("");
    child_.update();
  }

  /// A monitor that was left running logs for ever, but far less than a save writes.
  void end_a_trickle() {
    constexpr double least_bytes_a_second = 1e5;
    const double period = request_.patience.silence();
    if (Seconds(Clock::now() - period_start_).count() < period) return;
    period_start_ = Clock::now();
    int64_t written = 0;
    for (const Task& task : process_tree(child_.keeper())) {
      // The keeper's count holds that of the command.
      if (task.id != child_.keeper()) written += proc_field(task.id, "io", "wchar:");
    }
    const int64_t before = std::exchange(written_, written);
    if (std::abs(double(written - before)) >= least_bytes_a_second * period) return;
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
