#include "bisect/metrics/metric.hpp"

#include <fcntl.h>
#include <re2/re2.h>

#include <charconv>
#include <cmath>
#include <nlohmann/json.hpp>
#include <thread>

#include "engine/base/error.hpp"

namespace lockstep::bisect {
namespace {

// The codes of `git bisect run` and of the shell.
constexpr int cannot_test = 125;
constexpr int cannot_execute = 126;
constexpr int not_found = 127;

std::string failure_of(const FinishedRun& run) {
  return run.termination.succeeded() ? "" : "the run " + failure_in(run.termination, run.errors);
}

/// What a run printed before it hung or crashed is not its result.
bool was_cut_short(const FinishedRun& run) { return run.termination.code > not_found; }

Reading no_value(const FinishedRun& run, const std::string& problem) {
  return {std::nullopt, run.termination.succeeded() ? problem : failure_of(run)};
}

class ExitMetric final : public Metric {
  Reading extract(const FinishedRun& run) const override {
    return {run.termination.succeeded() ? 0 : 1, failure_of(run)};
  }
};

class TimeMetric final : public Metric {
  Reading extract(const FinishedRun& run) const override {
    // A run that fails early is not fast, but one that hangs is slow.
    if (!run.termination.succeeded() && !run.termination.hung) return no_value(run, "");
    return {run.termination.seconds, failure_of(run)};
  }
};

class RegexMetric final : public Metric {
 public:
  explicit RegexMetric(const std::string& pattern) : regex_("(?m)" + pattern, RE2::Quiet) {
    if (pattern.empty()) fail("the metric 'regex:' needs a pattern");
    if (!regex_.ok()) {
      fail("the metric's pattern '{}' is not valid: {}", pattern, RE2(pattern, RE2::Quiet).error());
    }
  }

 private:
  struct Match {
    std::string text;  ///< Its first group, or all of it.
    size_t end = 0;
  };

  Reading extract(const FinishedRun& run) const override {
    if (was_cut_short(run)) return no_value(run, "");
    constexpr size_t most_bytes = size_t(64) << 20;
    std::string printed = run.output.read(most_bytes);
    std::optional<Match> match = last_match(printed);
    if (!match) match = last_match(printed = run.errors.read(most_bytes));
    if (!match) return no_value(run, "the run printed nothing that matches the pattern");

    std::string_view text = match->text;
    text.remove_prefix(std::min(text.find_first_not_of(" \t+"), text.size()));
    text = text.substr(0, text.find_last_not_of(" \t\r\n") + 1);
    double value = 0;
    const auto [stop, error] = std::from_chars(text.begin(), text.end(), value);
    if (error != std::errc() || stop != text.end() || !std::isfinite(value)) {
      return no_value(
          run, fmt::format("the pattern gave '{:.60}', which is not a finite number{}", match->text,
                           groups() == 0 ? "; put the number in ( )" : ""));
    }
    if (ends_not_finite(printed, match->end, std::string(text))) {
      return no_value(run, "the last value that the run printed is NaN or infinite");
    }
    return {value, failure_of(run)};
  }

  /// A pattern for digits passes over `loss nan`. It would not if a `number` stood there.
  bool ends_not_finite(const std::string& printed, size_t end, const std::string& number) const {
    static const RE2 not_finite(R"([-+]?\b(?:nan|NaN|NAN|[iI]nf(?:inity)?)\b)");
    std::string rest = printed.substr(end);
    return RE2::GlobalReplace(&rest, not_finite, number) > 0 &&
           last_match(printed.substr(0, end) + rest, end);
  }

  std::optional<Match> last_match(const std::string& text, size_t start = 0) const {
    std::optional<Match> last;
    std::array<re2::StringPiece, 2> found;
    while (start < text.size() &&
           regex_.Match(text, start, text.size(), RE2::UNANCHORED, found.data(), 1 + groups())) {
      start = found[0].data() - text.data() + std::max<size_t>(found[0].size(), 1);
      if (!found[groups()].empty()) last = Match{std::string(found[groups()]), start};
    }
    return last;
  }

  int groups() const { return std::min(regex_.NumberOfCapturingGroups(), 1); }

  RE2 regex_;
};

class JsonMetric final : public Metric {
 public:
  explicit JsonMetric(const std::string& place) : file_(place.substr(0, place.find('#'))) {
    if (file_.empty() || file_ == place) {
      fail("the metric 'json:{}' needs a file and a pointer, as in json:out.json#/loss", place);
    }
    const std::string pointer = place.substr(file_.size() + 1);
    try {
      pointer_ = nlohmann::json::json_pointer(pointer);
    } catch (const nlohmann::json::exception&) {
      fail("'{}' is not a JSON pointer, such as /epochs/0/loss", pointer);
    }
  }

  void prepare(const fs::path& tree) override {
    // File times move in ticks, and a write within the same one would not show.
    constexpr std::chrono::milliseconds tick(12);
    written_ = written(tree);
    if (written_ > fs::file_time_type::clock::now() - tick) std::this_thread::sleep_for(tick);
  }

 private:
  Reading extract(const FinishedRun& run) const override {
    if (was_cut_short(run)) return no_value(run, "");
    // An earlier run's value would pass for a perfectly steady one.
    if (written(run.tree) == written_ || !fs::is_regular_file(run.tree / file_)) {
      return no_value(run, "the run did not write " + file_);
    }
    nlohmann::json value;
    try {
      value = nlohmann::json::parse(File(run.tree / file_, O_RDONLY).read()).at(pointer_);
    } catch (const nlohmann::json::exception& error) {
      const std::string_view message = error.what();
      return no_value(run, fmt::format("{}: {}", file_, message.substr(message.find(' ') + 1)));
    }
    if (value.is_boolean()) return {value.get<bool>() ? 1 : 0, failure_of(run)};
    if (value.is_number()) return {value.get<double>(), failure_of(run)};
    return no_value(run, fmt::format("{}: {} is {:.60}, which is not a number", file_,
                                     pointer_.to_string(), value.dump()));
  }

  fs::file_time_type written(const fs::path& tree) const {
    std::error_code missing;
    return fs::last_write_time(tree / file_, missing);
  }

  std::string file_;
  nlohmann::json::json_pointer pointer_;
  fs::file_time_type written_;
};

}  // namespace

std::unique_ptr<Metric> Metric::parse(const std::string& text) {
  const std::string argument = text.substr(text.find(':') + 1);
  if (text == "exit") return std::make_unique<ExitMetric>();
  if (text == "time") return std::make_unique<TimeMetric>();
  if (text.starts_with("regex:")) return std::make_unique<RegexMetric>(argument);
  if (text.starts_with("json:")) return std::make_unique<JsonMetric>(argument);
  fail("unknown metric '{}'; use exit, time, regex:PATTERN or json:FILE#POINTER", text);
}

Reading Metric::read(const FinishedRun& run) const {
  const int code = run.termination.code;
  if (code == cannot_test) return {std::nullopt, failure_of(run), true};
  // A command that never started has not failed its test.
  if (code == cannot_execute || code == not_found) return no_value(run, "");
  return extract(run);
}

}  // namespace lockstep::bisect
