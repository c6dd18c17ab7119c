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

#include "harness/run/child.hpp"

namespace lockstep {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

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
  bool overdue(pid_t command) {
    if (const int signal = to_pass_on.exchange(0)) kill(command, signal);
    if (received == 0) undisturbed_ = Clock::now();
    return Clock::now() - undisturbed_ > time_to_clean_up;
  }

 private:
  static inline std::atomic<int> received;
  static inline std::atomic<int> to_pass_on;
  std::map<int, struct sigaction> before_;
  Clock::time_point undisturbed_ = Clock::now();
};

void examine_hang(const Child& child, WatchReport& report) {
  for (const Task& process : child.processes()) {
    for (Problem& problem : find_problems(process.id)) {
      report.problems.push_back(std::move(problem));
    }
    for (ThreadStack& stack : stacks_of(process.id)) report.stacks.push_back(std::move(stack));
  }
}

void supervise(Child& child, std::vector<Relay>& relays, const Patience& patience,
               std::optional<GpuMeter>& meter, Interruptions& interruptions, WatchReport& report) {
  Watchdog watchdog(child.keeper(), patience);
  const std::chrono::milliseconds tick = std::min(watchdog.interval(), 200ms);
  for (Clock::time_point listed; !child.status() && !interruptions.overdue(child.pid());) {
    if (meter && Clock::now() - listed >= tick) {
      listed = Clock::now();
      meter->follow(child.processes());
      if (meter->due()) meter->sample();
    }
    std::vector<pollfd> events{{child.descriptor(), POLLIN}};
    for (const Relay& relay : relays) events.push_back({relay.source(), POLLIN});
    poll(events.data(), events.size(), int(tick.count()));
    for (Relay& relay : relays) {
      if (relay.pump()) watchdog.progress();
    }
    if (const std::optional<std::string> hang = watchdog.look(); hang && !child.status()) {
      report.hang = *hang;
      return examine_hang(child, report);
    }
  }
  report.status = child.status().value_or(SIGKILL);
  report.left_behind = child.processes();
}

}  // namespace

WatchReport watch_command(const std::vector<std::string>& command, const Patience& patience,
                          bool measure_gpu) {
  std::optional<GpuMeter> meter;
  if (measure_gpu) meter.emplace();
  std::vector<Relay> relays = open_relays();
  Interruptions interruptions;
  WatchReport report;
  const Clock::time_point start = Clock::now();
  {
    // Output that waits in a buffer would look like silence.
    Child child(
        {command,
         {{"PYTHONUNBUFFERED", "1"}},
         {{STDOUT_FILENO, relays.front().inlet()}, {STDERR_FILENO, relays.back().inlet()}}});
    supervise(child, relays, patience, meter, interruptions, report);
    report.seconds = std::chrono::duration<double>(Clock::now() - start).count();
    if (meter) meter->sample();
  }
  for (Relay& relay : relays) {
    while (relay.pump()) continue;
  }
  if (meter) report.gpu = meter->use();
  return report;
}

}  // namespace lockstep
