#include "bisect/runner/folder_watch.hpp"

#include <sys/inotify.h>
#include <unistd.h>

#include <array>

namespace lockstep::bisect {
namespace {

/// Python may open only __pycache__/NAME.cpython-312.pyc, which also holds its source's date.
fs::path source_of(const fs::path& file) {
  if (file.parent_path().filename() != "__pycache__") return file;
  const std::string name = file.filename();
  return file.parent_path().parent_path() / (name.substr(0, name.find('.')) + ".py");
}

}  // namespace

FolderWatch::FolderWatch(const std::vector<fs::path>& folders) {
  const int descriptor = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
  if (descriptor < 0) return;
  events_ = std::make_unique<File>(descriptor, "inotify");
  complete_ = true;
  for (const fs::path& folder : folders) {
    const int watch =
        inotify_add_watch(descriptor, folder.c_str(), IN_OPEN | IN_CLOSE_WRITE | IN_MOVED_TO);
    complete_ &= watch >= 0;
    folders_[watch] = folder;
  }
}

FolderWatch::Seen FolderWatch::finish() const {
  Seen seen{.complete = complete_};
  if (!events_) return seen;
  std::map<fs::path, uint32_t> masks;
  alignas(inotify_event) std::array<char, 8192> buffer{};
  for (ssize_t size = 0; (size = read(events_->descriptor(), buffer.data(), buffer.size())) > 0;) {
    for (const char* next = buffer.data(); next < buffer.data() + size;) {
      const auto* event = reinterpret_cast<const inotify_event*>(next);
      next += sizeof(inotify_event) + event->len;
      seen.complete &= (event->mask & IN_Q_OVERFLOW) == 0;
      if (event->len > 0) masks[folders_.at(event->wd) / event->name] |= event->mask;
    }
  }
  for (const auto& [file, mask] : masks) {
    const fs::path source = source_of(file);
    seen.touched.insert(source);
    std::error_code gone;
    if (mask == IN_OPEN && fs::is_regular_file(source, gone)) seen.read.insert(source);
  }
  return seen;
}

}  // namespace lockstep::bisect
