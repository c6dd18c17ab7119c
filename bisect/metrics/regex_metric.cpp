// regex:PATTERN

#include <re2/re2.h>

#include <charconv>
#include <cmath>

#include "bisect/metrics/formats.hpp"
#include "engine/base/error.hpp"

namespace lockstep::bisect {
namespace {

const RE2& not_finite_word() {
  static const RE2 word(R"(([-+]?\b(?:nan|NaN|NAN|[iI]nf(?:inity)?)\b))");
  return word;
}

std::string_view bare_number(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(" \t+"), text.size()));
  return text.substr(0, text.find_last_not_of(" \t\r\n") + 1);
}

std::optional<double> printed_number(std::string_view text) {
  text = bare_number(text);
  double value = 0;
  const auto [stop, error] = std::from_chars(text.begin(), text.end(), value);
  if (error != std::errc() || stop != text.end()) return std::nullopt;
  return value;
}

class RegexMetric final : public LoggedMetric {
 public:
  RegexMetric(const std::string& pattern, const MaybeWindow& window)
      : LoggedMetric(window), regex_("(?m)" + pattern, RE2::Quiet) {
    if (pattern.empty()) fail("the metric 'regex:' needs a pattern");
    if (!regex_.ok()) {
      fail("the metric's pattern '{}' is not valid: {}", pattern, RE2(pattern, RE2::Quiet).error());
    }
    const std::map<std::string, int>& named = regex_.NamedCapturingGroups();
    const int groups = regex_.NumberOfCapturingGroups();
    if (named.contains("step") && groups > 1) step_group_ = named.at("step");
    value_group_ = step_group_ == 1 ? 2 : std::min(groups, 1);
    if (named.contains("value")) value_group_ = named.at("value");
  }

 private:
  struct Match {
    std::string_view value;
    std::string_view step;
    size_t end = 0;
  };

  Series series(const FinishedRun& run) const override {
    constexpr size_t most_bytes = size_t(64) << 20;
    for (const File* stream : {&run.output, &run.errors}) {
      const std::string printed = stream->read(most_bytes);
      const std::optional<Match> last = last_match(printed);
      if (!last) continue;
      if (!has_window()) return last_value(printed, *last);
      require(printed.size() < most_bytes,
              "the run printed 64 MiB or more, which is too much for a curve; log it to a file");
      return all_values(printed, std::string(bare_number(last->value)));
    }
    fail("the run printed nothing that matches the pattern");
  }

  [[noreturn]] void refuse(const Match& match) const {
    fail("the pattern gave '{:.60}', which is not a finite number{}", match.value,
         value_group_ == 0 ? "; put the number in ( )" : "");
  }

  Series last_value(const std::string& printed, const Match& last) const {
    const double value = printed_number(last.value).value_or(std::nan(""));
    if (!std::isfinite(value)) refuse(last);
    // A pattern for digits passes over `loss nan`. It would not if a number stood there.
    std::string rest = printed.substr(last.end);
    if (RE2::GlobalReplace(&rest, not_finite_word(), std::string(bare_number(last.value))) > 0 &&
        last_match(printed.substr(0, last.end) + rest, last.end)) {
      fail("the last value that the run printed is NaN or infinite");
    }
    Series series("the printed value");
    series.add(value);
    return series;
  }

  Series all_values(const std::string& printed, const std::string& a_number) const {
    Series series("the printed value");
    for_each_match(printed, 0, [&](const Match& match) {
      const std::optional<double> value = printed_number(match.value);
      if (!value) refuse(match);
      series.add(*value);
      mark(match, series);
    });
    return with_skipped_values(printed, a_number).value_or(series);
  }

  /// The same trick for a curve. Nothing unless a value is NaN or infinite.
  std::optional<Series> with_skipped_values(const std::string& printed,
                                            const std::string& a_number) const {
    std::string mended;
    std::map<size_t, std::string> words;  // by where the number that replaces each ends
    re2::StringPiece rest(printed);
    const char* copied = printed.data();
    for (re2::StringPiece word; RE2::FindAndConsume(&rest, not_finite_word(), &word);) {
      mended.append(copied, word.data()).append(a_number);
      words[mended.size()] = std::string(word);
      copied = rest.data();
    }
    if (words.empty()) return std::nullopt;
    mended.append(rest.data(), rest.size());

    Series series("the printed value");
    bool any = false;
    for_each_match(mended, 0, [&](const Match& match) {
      const size_t start = match.value.data() - mended.data();
      const auto word = words.upper_bound(start);
      if (word != words.end() && word->first - a_number.size() < start + match.value.size()) {
        series.add_not_finite(word->second);
        any = true;
      } else {
        series.add(0);
      }
      mark(match, series);
    });
    return any ? std::optional(series) : std::nullopt;
  }

  void mark(const Match& match, Series& series) const {
    if (step_group_ == 0) return;
    const std::optional<double> step = printed_number(match.step);
    if (!step) fail("the pattern gave the step '{:.60}', which is not a number", match.step);
    series.mark("step", *step);
  }

  template <class Visit>
  void for_each_match(const std::string& text, size_t start, Visit visit) const {
    std::vector<re2::StringPiece> found(1 + std::max(value_group_, step_group_));
    const auto group = [&](int i) { return std::string_view(found[i].data(), found[i].size()); };
    while (start < text.size() && regex_.Match(text, start, text.size(), RE2::UNANCHORED,
                                               found.data(), int(found.size()))) {
      start = found[0].data() - text.data() + std::max<size_t>(found[0].size(), 1);
      if (group(value_group_).empty()) continue;
      visit(Match{group(value_group_), group(step_group_), start});
    }
  }

  std::optional<Match> last_match(const std::string& text, size_t start = 0) const {
    std::optional<Match> last;
    for_each_match(text, start, [&](const Match& match) { last = match; });
    return last;
  }

  RE2 regex_;
  int value_group_ = 0;
  int step_group_ = 0;  ///< 0 if there is none.
};

}  // namespace

std::unique_ptr<Metric> regex_metric(const std::string& pattern, const MaybeWindow& window) {
  return std::make_unique<RegexMetric>(pattern, window);
}

}  // namespace lockstep::bisect
