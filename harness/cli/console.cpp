#include "harness/cli/console.hpp"

#include <algorithm>
#include <ostream>

namespace lockstep::cli {
namespace {

/// The character that starts `text`, if it reorders the rest of a line, or else 0.
int direction_mark(std::string_view text) {
  if (text.size() < 3 || uint8_t(text[0]) != 0xE2) return 0;
  if (uint8_t(text[1]) >> 6 != 2 || uint8_t(text[2]) >> 6 != 2) return 0;
  const int code = 0x2000 + (uint8_t(text[1]) % 64) * 64 + uint8_t(text[2]) % 64;
  return (code >= 0x202A && code <= 0x202E) || (code >= 0x2066 && code <= 0x2069) ? code : 0;
}

/// Names come from other people's files and commits, and must not steer the terminal. A new line
/// within `text` starts with `continuation`, so that it cannot pass for a verdict.
std::string printable(std::string_view text, std::string_view continuation) {
  std::string shown;
  for (size_t i = 0; i < text.size(); ++i) {
    const auto byte = uint8_t(text[i]);
    const bool wide_control = byte == 0xC2 && i + 1 < text.size() && uint8_t(text[i + 1]) >> 5 == 4;
    if (byte == '\n') {
      shown += fmt::format("\n{}", continuation);
    } else if (const int mark = direction_mark(text.substr(i))) {
      shown += fmt::format("\\u{:04x}", mark);
      i += 2;
    } else if (wide_control) {
      shown += fmt::format("\\x{:02x}", uint8_t(text[++i]));
    } else if ((byte < 0x20 && byte != '\t') || byte == 0x7F) {
      shown += fmt::format("\\x{:02x}", byte);
    } else {
      shown += text[i];
    }
  }
  return shown;
}

constexpr std::string_view continued = "      | ";

}  // namespace

void Console::verdict(std::string_view label, std::string_view headline,
                      const std::vector<std::string>& details) {
  const int code = label == "PASS" ? 32 : label == "FAIL" || label == "ERROR" ? 31 : 33;
  const std::string padded = fmt::format("{:<5}", label);
  end_progress();
  out_ << (colour_ ? fmt::format("\x1b[1;{}m{}\x1b[0m", code, padded) : padded);
  line(" {}", headline);
  for (const std::string& detail : details) line("      {}", detail);
}

void Console::error(std::string_view message) { write(err_, fmt::format("lockstep: {}", message)); }

void Console::progress(std::string_view what, int64_t done, int64_t total) {
  using namespace std::chrono_literals;
  if (Clock::now() - last_progress_ < (bars_ ? 100ms : 10s)) return;
  last_progress_ = Clock::now();
  const std::string count = total > 0 ? fmt::format("{}/{} ", done, total) : "";
  if (!bars_) return write(err_, count + std::string(what));
  constexpr int64_t width = 20;
  const std::string bar =
      total > 0 ? fmt::format("[{:<{}}] ", std::string(width * done / total, '#'), width) : "";
  err_ << fmt::format("\r{}{}{:.44}\x1b[K", bar, count,
                      printable(what.substr(0, what.find('\n')), ""))
       << std::flush;
  bar_shown_ = true;
}

void Console::end_progress() {
  if (bar_shown_) err_ << "\r\x1b[K" << std::flush;
  bar_shown_ = false;
}

void Console::write(std::ostream& stream, std::string_view text) {
  end_progress();
  last_progress_ = Clock::now();
  // Only a page of help or a sample of text is neither indented nor a single line.
  stream << printable(text, text.starts_with(' ') ? continued : "") << '\n' << std::flush;
}

}  // namespace lockstep::cli
