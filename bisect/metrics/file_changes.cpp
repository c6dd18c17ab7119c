#include "bisect/metrics/file_changes.hpp"

#include <sys/inotify.h>
#include <unistd.h>

#include <array>
#include <condition_variable>
#include <cstring>
#include <mutex>

namespace lockstep::bisect {

void TouchWatch::start(const std::vector<fs::path>& files) {
  if (!events_) {
    const int descriptor = files.empty() ? -1 : inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    if (descriptor < 0) return;
    events_ = std::make_unique<File>(descriptor, "inotify");
  }
  for (const auto& entry : seen_) inotify_rm_watch(events_->descriptor(), entry.first);
  seen_.clear();
  only_touched();  // empties the queue
  for (const fs::path& file : files) {
    const int watch = inotify_add_watch(events_->descriptor(), file.c_str(),
                                        IN_ATTRIB | IN_MODIFY | IN_DELETE_SELF);
    if (watch >= 0) seen_[watch] = {file, 0};
  }
}

std::set<fs::path> TouchWatch::only_touched() {
  if (!events_) return {};
  std::array<char, 4096> block{};
  for (ssize_t size = 0; (size = read(events_->descriptor(), block.data(), block.size())) > 0;) {
    // The events of a file, unlike those of a folder, have no name after them.
    for (size_t at = 0; at < size_t(size); at += sizeof(inotify_event)) {
      inotify_event event{};
      std::memcpy(&event, &block[at], sizeof event);
      if (seen_.contains(event.wd)) seen_[event.wd].second |= event.mask;
    }
  }
  std::set<fs::path> touched;
  for (const auto& [watch, file] : seen_) {
    if (file.second == IN_ATTRIB) touched.insert(file.first);
  }
  return touched;
}

ShrinkWatch::ShrinkWatch(std::map<fs::path, uintmax_t> sizes)
    : sizes_(std::move(sizes)), thread_([this](const std::stop_token& stop) { watch(stop); }) {}

const std::set<fs::path>& ShrinkWatch::finish() {
  thread_.request_stop();
  if (thread_.joinable()) thread_.join();
  return shrunk_;
}

void ShrinkWatch::watch(const std::stop_token& stop) {
  constexpr std::chrono::milliseconds pause(25);
  constexpr int looks_needed = 3;
  std::map<fs::path, int> short_looks;
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any sleeper;
  while (!sleeper.wait_for(lock, stop, pause, [&] { return stop.stop_requested(); })) {
    for (const auto& [file, size] : sizes_) {
      std::error_code gone;
      const bool is_short = fs::file_size(file, gone) < size || gone;
      short_looks[file] = is_short ? short_looks[file] + 1 : 0;
      if (short_looks[file] == looks_needed) shrunk_.insert(file);
    }
  }
}

}  // namespace lockstep::bisect
