#include "bisect/runner/files_opened.hpp"

#include <fmt/core.h>
#include <sys/inotify.h>
#include <unistd.h>

#include <array>
#include <fstream>

#include "engine/base/text.hpp"

namespace lockstep::bisect {
namespace {

size_t hash_of(const fs::path& file) {
  std::ifstream stream(file, std::ios::binary);
  std::string block(size_t(1) << 16, '\0');
  size_t hash = 0;
  while (stream.read(block.data(), std::ssize(block)).gcount() > 0) {
    hash = hash * 31 + std::hash<std::string_view>()({block.data(), size_t(stream.gcount())});
  }
  return hash;
}

bool is_program(const fs::path& file) {
  std::error_code unreadable;
  return fs::is_regular_file(file, unreadable) && access(file.c_str(), X_OK) == 0;
}

/// Where a shell would find `word`, if that is the same place for every checkout.
std::optional<fs::path> installed_program(const std::string& word) {
  if (word.find('/') != std::string::npos && !word.starts_with('/')) return std::nullopt;
  const char* path = std::getenv("PATH");
  for (const std::string& folder : split(path != nullptr ? path : "/usr/bin", ":")) {
    fs::path file = fs::path(folder) / word;
    if (file.is_absolute() && is_program(file)) return file;
  }
  return std::nullopt;
}

}  // namespace

FilesOpenedWatch::FilesOpenedWatch(fs::path tree) : tree_(std::move(tree)) {
  std::vector<fs::path> folders{tree_};
  for (const fs::directory_entry& entry :
       fs::recursive_directory_iterator(tree_, fs::directory_options::skip_permission_denied)) {
    if (entry.is_symlink()) continue;
    if (entry.is_directory()) folders.push_back(entry.path());
    if (is_program(entry.path())) programs_.push_back(entry.path());
  }
  const int descriptor = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
  if (descriptor < 0) return;
  auto events = std::make_unique<File>(descriptor, "inotify");
  for (const fs::path& folder : folders) {
    const int watch =
        inotify_add_watch(descriptor, folder.c_str(), IN_OPEN | IN_CLOSE_WRITE | IN_MOVED_TO);
    if (watch < 0) return;
    folders_[watch] = folder;
  }
  events_ = std::move(events);
}

std::optional<FilesOpened> FilesOpenedWatch::finish() const {
  if (!events_) return std::nullopt;
  std::map<fs::path, uint32_t> touched;
  alignas(inotify_event) std::array<char, 8192> buffer{};
  for (ssize_t size = 0; (size = read(events_->descriptor(), buffer.data(), buffer.size())) > 0;) {
    for (const char* next = buffer.data(); next < buffer.data() + size;) {
      const auto* event = reinterpret_cast<const inotify_event*>(next);
      next += sizeof(inotify_event) + event->len;
      if ((event->mask & IN_Q_OVERFLOW) != 0) return std::nullopt;
      if (event->len > 0) touched[folders_.at(event->wd) / event->name] |= event->mask;
    }
  }

  FilesOpened files_opened;
  for (const fs::path& program : programs_) files_opened.unused_programs.insert(program.filename());
  for (const auto& [file, events] : touched) {
    files_opened.unused_programs.erase(file.filename());
    if (events == IN_OPEN && fs::is_regular_file(file)) {
      files_opened.inputs[file.lexically_relative(tree_)] = hash_of(file);
    }
  }
  return files_opened;
}

std::optional<fs::path> installed_namesake(const FilesOpened& files_opened,
                                           const std::string& command) {
  for (const std::string& word : split(command, " \t\n;&|()<>'\"`")) {
    if (!files_opened.unused_programs.contains(fs::path(word).filename())) continue;
    if (std::optional<fs::path> installed = installed_program(word)) return installed;
  }
  return std::nullopt;
}

std::optional<std::string> same_program_warning(const FilesOpened& good, const FilesOpened& bad,
                                                const std::string& command) {
  const std::optional<fs::path> installed = installed_namesake(good, command);
  if (installed && installed == installed_namesake(bad, command)) {
    return fmt::format(
        "both ends run the same program: {} is installed, and the {} in each checkout is not used",
        installed->string(), installed->filename().string());
  }
  if (good.inputs != bad.inputs) return std::nullopt;
  return fmt::format(
      "both ends seem to run the same program: the run opens {}, so it may be using a stale "
      "installed build",
      good.inputs.empty() ? "no file of the checkout" : "no file that differs between them");
}

}  // namespace lockstep::bisect
