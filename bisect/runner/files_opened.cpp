#include "bisect/runner/files_opened.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>

#include "bisect/git/git.hpp"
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

std::vector<std::string> words_of(const std::string& commands) {
  return split(commands, " \t\r\n;&|()<>'\"`,[]");
}

std::vector<std::string> search_path() {
  const char* path = std::getenv("PATH");
  return split(path != nullptr ? path : "/usr/bin", ":");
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

/// The imports that a script makes whenever it runs.
std::string certain_imports(const std::string& script) {
  std::string imports;
  for (const std::string& line : split(script, "\n")) {
    if (line.starts_with("import ") || line.starts_with("from ")) imports += line + '\n';
  }
  return imports;
}

/// A program outside the checkout that `code` names, while the checkout's own went unused.
std::optional<fs::path> installed_namesake(const FilesOpened& files_opened,
                                           const std::string& code) {
  // The shell does these itself, whatever is installed.
  static const std::set<std::string> built_in{"test",   "true", "false", "echo",
                                              "printf", "kill", "pwd"};
  const std::vector<std::string> searched = search_path();
  std::vector<std::string> entered{""};  // the folders that `cd` may have been given
  for (const std::string& word : words_of(code)) {
    if (word.starts_with('/') && word != "/") entered.push_back(word);
    if (built_in.contains(word)) continue;
    if (!files_opened.unused_programs.contains(fs::path(word).filename())) continue;
    for (const std::string& folder : word.find('/') == std::string::npos ? searched : entered) {
      const fs::path file = fs::path(folder) / word;
      if (file.is_absolute() && is_program(file)) return file.lexically_normal();
    }
  }
  return std::nullopt;
}

/// The imports of the installed scripts that `code` names, such as those that pip makes.
std::string imports_of_installed(const std::string& code) {
  const std::vector<std::string> searched = search_path();
  std::string imports;
  const std::vector<std::string> all = words_of(code);
  for (const std::string& word : std::set(all.begin(), all.end())) {
    for (const std::string& folder : searched) {
      const fs::path file = fs::path(folder) / word;
      if (!is_program(file) || access(file.c_str(), R_OK) != 0) continue;
      imports += certain_imports(text_of_script(file));
      break;
    }
  }
  return imports;
}

/// Code that differs between the checkouts, if the runs took only data and settings from them.
std::optional<fs::path> unused_change(const FilesOpened& good, const FilesOpened& bad) {
  const auto has_code = [](const FilesOpened& end) {
    return std::ranges::any_of(end.inputs, [&](const auto& input) {
      return is_code(end.tree / input.first) || input.first.extension() == ".pyc";
    });
  };
  if (good.inputs != bad.inputs || has_code(good) || has_code(bad)) return std::nullopt;
  // What git does not hold is the build's work, so the code has had its say.
  const std::vector<std::string> listed =
      split(Git{good.tree}.attempt({"ls-files", "-z"}).value_or(""), std::string_view("\0", 1));
  const std::set<fs::path> tracked(listed.begin(), listed.end());
  for (const auto& input : good.inputs) {
    if (!tracked.contains(input.first)) return std::nullopt;
  }
  for (const fs::path& folder : own_folders(bad.tree, {})) {
    for (const fs::path& file : fs::directory_iterator(folder)) {
      fs::path name = file.lexically_relative(bad.tree);
      if (is_code(file) && hash_of(file) != hash_of(good.tree / name)) return name;
    }
  }
  return std::nullopt;
}

bool differ_only_in(const fs::path& script, const FilesOpened& good, const FilesOpened& bad) {
  std::map<fs::path, size_t> was = good.inputs;
  std::map<fs::path, size_t> now = bad.inputs;
  was.erase(script);
  now.erase(script);
  return was == now;
}

/// A file of the user's working tree that both runs took in place of their checkouts' work.
std::optional<fs::path> borrowed_file(const FilesOpened& good, const FilesOpened& bad) {
  static const std::set<fs::path> loaded{".so", ".py", ".js", ".jar", ".class"};
  for (const fs::path& file : good.borrowed) {
    // The watch also sees what other programs open, such as an editor.
    if (!bad.borrowed.contains(file) || bad.inputs.contains(file)) continue;
    fs::path whole = good.working_tree / file;
    if (hash_of(good.tree / file) != hash_of(bad.tree / file)) return whole;
    // What the checkouts lack may be fixed data or a driver, or else the user's own build.
    const bool is_code = is_program(whole) || loaded.contains(file.extension());
    if (is_code && good.inputs == bad.inputs && !fs::exists(bad.tree / file)) return whole;
  }
  return std::nullopt;
}

/// The folders of a checkout. Notes its programs, and the modules that `import NAME` could mean.
std::vector<fs::path> survey(FilesOpened& checkout) {
  std::vector<fs::path> folders{checkout.tree};
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(
           checkout.tree, fs::directory_options::skip_permission_denied)) {
    if (entry.is_symlink()) continue;
    const fs::path& path = entry.path();
    if (entry.is_directory()) folders.push_back(path);
    if (is_program(path)) checkout.unused_programs.insert(path.filename());
    if (path.extension() != ".py") continue;
    const fs::path folder = path.parent_path();
    if (path.filename() == "__init__.py") {
      if (fs::exists(folder.parent_path() / "__init__.py")) continue;
      checkout.unused_modules.insert(folder.filename());
    } else if (folder == checkout.tree || folder == checkout.tree / "src") {
      checkout.unused_modules.insert(path.stem());
    }
  }
  return folders;
}

}  // namespace

bool is_program(const fs::path& file) {
  std::error_code unreadable;
  return fs::is_regular_file(file, unreadable) && access(file.c_str(), X_OK) == 0;
}

bool is_code(const fs::path& file) {
  static const std::set<fs::path> endings{".py",  ".ipynb", ".so",   ".sh",  ".c",    ".cc", ".cpp",
                                          ".cu",  ".h",     ".hpp",  ".rs",  ".go",   ".jl", ".R",
                                          ".lua", ".js",    ".java", ".jar", ".class"};
  return endings.contains(file.extension()) || is_program(file);
}

std::vector<fs::path> own_folders(const fs::path& working_tree, const fs::path& checkouts) {
  std::vector<fs::path> folders{working_tree};
  std::error_code gone;  // the user goes on working there
  for (size_t i = 0; i < folders.size(); ++i) {
    for (fs::directory_iterator entry(folders[i], gone), end; entry != end; entry.increment(gone)) {
      const fs::path& path = entry->path();
      if (entry->is_symlink(gone) || !entry->is_directory(gone) || path == checkouts) continue;
      const bool installed = fs::exists(path / "pyvenv.cfg", gone) ||
                             fs::exists(path / "conda-meta", gone) ||
                             path.filename() == "node_modules";
      if (!installed && !path.filename().string().starts_with('.')) folders.push_back(path);
    }
  }
  return folders;
}

FilesOpenedWatch::FilesOpenedWatch(const fs::path& tree, const fs::path& working_tree)
    : before_{.tree = tree, .working_tree = working_tree},
      checkout_(survey(before_)),
      working_tree_(own_folders(working_tree, tree.parent_path())) {}

std::optional<FilesOpened> FilesOpenedWatch::finish() const {
  const FolderWatch::Seen seen = checkout_.finish();
  if (!seen.complete) return std::nullopt;
  FilesOpened opened = before_;
  for (const fs::path& file : seen.touched) {
    opened.unused_programs.erase(file.filename());
    const fs::path relative = file.lexically_relative(opened.tree);
    for (const std::string part : relative) {
      opened.unused_modules.erase(part.substr(0, part.find('.')));
    }
    if (!seen.read.contains(file)) continue;
    opened.inputs[relative] = hash_of(file);
    if (std::string text = text_of_script(file); !text.empty()) {
      opened.scripts[relative] = std::move(text);
    }
  }
  for (const fs::path& file : working_tree_.finish().read) {
    opened.borrowed.insert(file.lexically_relative(opened.working_tree));
  }
  return opened;
}

std::optional<std::string> wrong_program(const FilesOpened& good, const FilesOpened& bad,
                                         const std::string& command) {
  for (const FilesOpened* end : {&good, &bad}) {
    std::string code = command + '\n';
    std::string imports;
    for (const auto& [script, text] : end->scripts) {
      // A script may name what it never runs, so that counts only if nothing else tells the ends
      // apart.
      if (differ_only_in(script, good, bad)) code += text;
      imports += certain_imports(text);
    }
    imports += imports_of_installed(code);
    if (const std::optional<fs::path> installed = installed_namesake(*end, code)) {
      return fmt::format("{} is installed, and the {} in the checkout is not used",
                         installed->string(), installed->filename().string());
    }
    if (const std::optional<std::string> name = foreign_module(*end, code + imports)) {
      return fmt::format("the run imports {0}, but not the {0} in the checkout", *name);
    }
  }
  if (const std::optional<fs::path> file = borrowed_file(good, bad)) {
    return fmt::format("the run opens {}, which is your working tree's and not its checkout's",
                       file->string());
  }
  if (good.inputs.empty() || bad.inputs.empty()) return "the run opens no file of its checkout";
  if (const std::optional<fs::path> file = unused_change(good, bad)) {
    return fmt::format("the run opens no code of its checkout, though {} has changed",
                       file->string());
  }
  return std::nullopt;
}

}  // namespace lockstep::bisect
