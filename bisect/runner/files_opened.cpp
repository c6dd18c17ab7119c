#include "bisect/runner/files_opened.hpp"

#include <fmt/core.h>
#include <sys/inotify.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <fstream>

#include "engine/base/file.hpp"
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

std::vector<std::string> words_of(const std::string& commands) {
  return split(commands, " \t\r\n;&|()<>'\"`,[]");
}

/// Empty unless it may be a script.
std::string text_of_script(const fs::path& file) {
  constexpr uintmax_t largest = 1 << 16;
  if (fs::file_size(file) > largest) return "";
  const std::string text = read_file(file);
  const bool runs = text.starts_with("#!") || is_program(file) || file.extension() == ".py" ||
                    file.extension() == ".sh" || file.filename() == "Makefile";
  if (!runs || text.find('\0') != std::string::npos) return "";
  std::string code;
  for (const std::string& line : split(text, "\n")) code += line.substr(0, line.find('#')) + '\n';
  return code;
}

/// A module that Python is told to import, while the checkout's own went unused.
std::optional<std::string> foreign_module(const FilesOpened& files_opened,
                                          const std::string& code) {
  const std::vector<std::string> words = words_of(code);
  for (size_t i = 1; i < words.size(); ++i) {
    const std::string& keyword = words[i - 1];
    const bool is_member = keyword == "import" && i > 2 && words[i - 3] == "from";
    if (is_member || (keyword != "import" && keyword != "from" && keyword != "-m")) continue;
    std::string name = words[i].substr(0, words[i].find('.'));
    if (files_opened.unused_modules.contains(name)) return name;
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
    const fs::path folder = entry.path().parent_path();
    if (entry.path().filename() == "__init__.py") {
      modules_.insert(folder.filename());
    } else if (entry.path().extension() == ".py" && entry.is_regular_file()) {
      modules_.insert(entry.path().stem());
    }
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

  FilesOpened files_opened{.unused_modules = modules_};
  for (const fs::path& program : programs_) files_opened.unused_programs.insert(program.filename());
  for (const auto& [file, events] : touched) {
    files_opened.unused_programs.erase(file.filename());
    const fs::path relative = file.lexically_relative(tree_);
    // Python may open only a module's cached form, NAME.cpython-312.pyc.
    for (const std::string part : relative) {
      files_opened.unused_modules.erase(part.substr(0, part.find('.')));
    }
    if (events == IN_OPEN && fs::is_regular_file(file)) {
      files_opened.inputs[relative] = hash_of(file);
      files_opened.scripts += text_of_script(file);
    }
  }
  return files_opened;
}

std::optional<fs::path> installed_namesake(const FilesOpened& files_opened,
                                           const std::string& command) {
  // The shell does these itself, whatever is installed.
  static const std::set<std::string> built_in{"test",   "true", "false", "echo",
                                              "printf", "kill", "pwd"};
  for (const std::string& word : words_of(command)) {
    if (built_in.contains(word)) continue;
    if (!files_opened.unused_programs.contains(fs::path(word).filename())) continue;
    if (std::optional<fs::path> installed = installed_program(word)) return installed;
  }
  return std::nullopt;
}

std::optional<std::string> wrong_program(const FilesOpened& good, const FilesOpened& bad,
                                         const std::string& command) {
  for (const FilesOpened* end : {&good, &bad}) {
    // A script may name what it never runs, so that counts only if nothing else tells the ends
    // apart.
    const std::string code = command + '\n' + (good.inputs == bad.inputs ? end->scripts : "");
    if (const std::optional<fs::path> installed = installed_namesake(*end, code)) {
      return fmt::format("{} is installed, and the {} in the checkout is not used",
                         installed->string(), installed->filename().string());
    }
    if (const std::optional<std::string> name = foreign_module(*end, code)) {
      return fmt::format("the run imports {0}, but not the {0} in the checkout", *name);
    }
  }
  if (!good.inputs.empty() && !bad.inputs.empty()) return std::nullopt;
  return fmt::format("the run opens no file of the {} end's checkout",
                     bad.inputs.empty() ? "bad" : "good");
}

}  // namespace lockstep::bisect
