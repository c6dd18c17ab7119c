#include "engine/base/text.hpp"

#include <fmt/core.h>
#include <unictype.h>
#include <unistr.h>

#include <algorithm>
#include <numeric>
#include <utility>

#include "engine/base/hash.hpp"

namespace lockstep {
namespace {

/// Two letters that changed places count as one edit.
size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::vector<size_t>> cost(a.size() + 1, std::vector<size_t>(b.size() + 1));
  std::iota(cost[0].begin(), cost[0].end(), size_t{0});
  for (size_t i = 1; i <= a.size(); ++i) {
    cost[i][0] = i;
    for (size_t j = 1; j <= b.size(); ++j) {
      cost[i][j] = std::min(
          {cost[i - 1][j] + 1, cost[i][j - 1] + 1, cost[i - 1][j - 1] + (a[i - 1] != b[j - 1])});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1]) {
        cost[i][j] = std::min(cost[i][j], cost[i - 2][j - 2] + 1);
      }
    }
  }
  return cost.back().back();
}

}  // namespace

std::string join(const std::vector<std::string>& parts, std::string_view separator) {
  std::string text;
  for (size_t i = 0; i < parts.size(); ++i) {
    if (i > 0) text += separator;
    text += parts[i];
  }
  return text;
}

std::vector<std::string> split(std::string_view text, std::string_view separators) {
  std::vector<std::string> parts;
  for (size_t start = 0; start < text.size();) {
    const size_t stop = std::min(text.find_first_of(separators, start), text.size());
    if (stop > start) parts.emplace_back(text.substr(start, stop - start));
    start = stop + 1;
  }
  return parts;
}

std::string last_line(std::string_view text) {
  text = text.substr(0, text.find_last_not_of(" \t\r\n") + 1);
  return std::string(text.substr(text.find_last_of("\r\n") + 1, 200));
}

std::string digest(std::string_view text) {
  return fmt::format("{:016x}", Hash().add(text).value());
}

std::string shell_word(std::string_view word) {
  const auto plain = [](unsigned char c) {
    return std::isalnum(c) || std::string_view("/._-+=:").find(char(c)) != std::string_view::npos;
  };
  if (!word.empty() && std::ranges::all_of(word, plain)) return std::string(word);
  std::string quoted = "'";
  for (const char c : word) quoted += c == '\'' ? "'\\''" : std::string(1, c);
  return quoted + "'";
}

std::string printable(std::string_view text, std::string_view newline) {
  std::string shown;
  while (!text.empty()) {
    ucs4_t code = 0;
    const int length =
        u8_mbtoucr(&code, reinterpret_cast<const uint8_t*>(text.data()), text.size());
    const bool reorders = uc_is_property_bidi_control(code) || code == 0x2028 || code == 0x2029;
    if (code == '\n') {
      shown += newline;
    } else if (length < 0 || (uc_is_cntrl(code) && code < 0x100 && code != '\t')) {
      shown += fmt::format("\\x{:02x}", length < 0 ? uint8_t(text[0]) : code);
    } else if (reorders || uc_is_property_not_a_character(code)) {
      shown += fmt::format("\\u{:04x}", code);
    } else {
      shown += text.substr(0, length);
    }
    text.remove_prefix(std::max(length, 1));
  }
  return shown;
}

std::string nearest(std::string_view name, const std::vector<std::string>& candidates) {
  std::string best;
  size_t best_distance = std::min<size_t>(name.size() / 2, 3) + 1;
  for (const std::string& candidate : candidates) {
    const size_t distance = edit_distance(name, candidate);
    if (distance < best_distance) {
      best = candidate;
      best_distance = distance;
    }
  }
  return best;
}

std::string unknown_name(std::string_view kind, std::string_view name,
                         const std::vector<std::string>& candidates) {
  const std::string guess = nearest(name, candidates);
  const std::string hint = !guess.empty()       ? fmt::format("did you mean '{}'?", guess)
                           : candidates.empty() ? "none is expected here"
                                                : "expected one of: " + join(candidates);
  return fmt::format("unknown {} '{}'; {}", kind, name, hint);
}

}  // namespace lockstep
