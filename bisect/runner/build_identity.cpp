#include "bisect/runner/build_identity.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <utility>

#include "engine/base/open_file.hpp"
#include "engine/base/text.hpp"

namespace lockstep::bisect {
namespace {

/// The words of a shell command without their quotes, less those that output is sent to.
std::vector<std::string> words_read_by(const std::string& command) {
  std::vector<std::string> words;
  std::string word;
  char quote = 0;
  bool is_output = false;
  for (const char c : command + "\n") {
    if (quote != 0 ? c == quote : c == '\'' || c == '"') {
      quote = quote != 0 ? '\0' : c;
    } else if (quote != 0 || std::string_view(" \t\n;&|()<>=").find(c) == std::string_view::npos) {
      word += c;
    } else {
      if (!word.empty() && !std::exchange(is_output, word == "tee")) words.push_back(word);
      word.clear();
      is_output |= c == '>';
    }
  }
  return words;
}

/// A script's text, or the size and time of anything larger.
std::string stamp_of(const fs::path& file) {
  constexpr size_t largest_script = size_t(1) << 16;
  std::error_code absent;
  if (!fs::is_regular_file(file, absent) || access(file.c_str(), R_OK) != 0) return "";
  if (fs::file_size(file) <= largest_script) return File(file, O_RDONLY).read();
  return fmt::format("{} {}", fs::file_size(file),
                     fs::last_write_time(file).time_since_epoch().count());
}

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

std::string stamp_of_program(const std::string& name) {
  for (const std::string& folder : split(variable("PATH"), ":")) {
    if (std::string stamp = stamp_of(fs::path(folder) / name); !stamp.empty()) return stamp;
  }
  return "";
}

}  // namespace

std::string build_identity(const std::string& command, const std::string& good) {
  if (command.empty()) return "";
  std::string identity = command;
  for (std::string word : words_read_by(command)) {
    for (const std::string_view home : {"~/", "$HOME/"}) {
      if (word.starts_with(home)) word.replace(0, home.size() - 1, variable("HOME"));
    }
    if (word.starts_with('/')) identity += '\0' + stamp_of(word);
  }
  if (identity.find("LOCKSTEP_GOOD_CHECKOUT") != std::string::npos) identity += good;
  for (const char* name : {"CC", "CXX", "CFLAGS", "CXXFLAGS", "LDFLAGS", "RUSTFLAGS"}) {
    identity += '\0' + variable(name);
  }
  for (const char* name : {"cc", "c++", "clang", "nvcc", "rustc", "go"}) {
    identity += '\0' + stamp_of_program(name);
  }
  return identity;
}

}  // namespace lockstep::bisect
