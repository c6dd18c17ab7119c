#include "harness/tensors/crash_guard.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <vector>

#include "engine/base/file.hpp"
#include "engine/base/text.hpp"

namespace lockstep {
namespace {

/// Everything is spelt out beforehand, since the library may spoil the heap as it crashes.
struct LastWords {
  std::string message;
  std::string line;
  std::string report_file;
  int report_flags = 0;
  std::string report;
  std::function<std::string(const std::string&)> report_of;
} last_words;

void write_text(int descriptor, const std::string& text) {
  [[maybe_unused]] const ssize_t written = write(descriptor, text.data(), text.size());
}

void end_as_bad_input(int /*signal*/) {
  write_text(STDERR_FILENO, last_words.line);
  const int report = open(last_words.report_file.c_str(), last_words.report_flags);
  if (report >= 0) write_text(report, last_words.report);
  _exit(2);
}

}  // namespace

void CrashGuard::report_to(const std::filesystem::path& file,
                           std::function<std::string(const std::string&)> contents) {
  last_words = {.report_file = file,
                .report_flags = O_WRONLY | (is_stream(file) ? O_APPEND : O_TRUNC),
                .report_of = std::move(contents)};
}

CrashGuard::CrashGuard(const std::filesystem::path& file) {
  const std::string message =
      fmt::format("{}: damaged in a way that crashes the HDF5 library", file.string());
  if (message != last_words.message) {
    last_words.message = message;
    last_words.line = fmt::format("lockstep: {}\n", printable(message, "\\n"));
    std::ranges::replace(last_words.line, '#', '?');  // CI systems obey "##[" anywhere in a line
    if (!last_words.report_file.empty()) last_words.report = last_words.report_of(message);
  }
  // A cycle in the file's index overflows the stack, so the handler needs its own.
  static std::vector<char> room(1 << 16);
  const stack_t stack{.ss_sp = room.data(), .ss_size = room.size()};
  sigaltstack(&stack, &previous_stack_);
  struct sigaction action{};
  action.sa_handler = end_as_bad_input;
  action.sa_flags = SA_ONSTACK;
  for (size_t i = 0; i < signals.size(); ++i) sigaction(signals[i], &action, &previous_[i]);
}

CrashGuard::~CrashGuard() {
  for (size_t i = 0; i < signals.size(); ++i) sigaction(signals[i], &previous_[i], nullptr);
  sigaltstack(&previous_stack_, nullptr);
}

}  // namespace lockstep
