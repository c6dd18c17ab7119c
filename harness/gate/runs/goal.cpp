#include "harness/gate/runs/goal.hpp"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>

#include "engine/base/error.hpp"
#include "engine/base/text.hpp"

namespace lockstep::gate {
namespace {

/// Those of the key, column, tag or pattern, in lower case.
std::vector<std::string> words_of_metric(const std::string& metric) {
  const std::string name = metric.substr(metric.starts_with("regex:") ? 6 : metric.find('#') + 1);
  std::string letters;
  char last = ' ';
  for (const char c : name) {
    const bool is_letter = std::isalpha(uint8_t(c)) != 0 && last != '\\';
    if (std::isupper(uint8_t(c)) != 0 && std::islower(uint8_t(last)) != 0) letters += ' ';
    letters += is_letter ? char(std::tolower(uint8_t(c))) : ' ';
    last = c;
  }
  return split(letters, " ");
}

bool has_any(const std::vector<std::string>& words, std::string_view list) {
  return std::ranges::find_first_of(words, split(list, " ")) != words.end();
}

/// In doubt it is quality, which has the smaller minimum, so that a name cannot cause a pass.
Goal::Kind kind_of_metric(const std::string& metric, bool maximize) {
  if (is_named_as_quality(metric)) return Goal::Kind::quality;
  const std::vector<std::string> words = words_of_metric(metric);
  const bool ends_in_unit = !words.empty() && has_any({words.back()}, "s ms us ns sec secs second");
  if (maximize) {
    const bool is_rate =
        has_any(words, "throughput fps speed") ||
        (ends_in_unit && (has_any(words, "per") || metric.ends_with("/" + words.back())));
    return is_rate ? Goal::Kind::time : Goal::Kind::quality;
  }
  if (ends_in_unit ||
      has_any(words, "time seconds minutes elapsed duration latency runtime took wall walltime")) {
    return Goal::Kind::time;
  }
  return metric == "exit" || has_any(words, "memory mem rss vram") ? Goal::Kind::other
                                                                   : Goal::Kind::quality;
}

Goal goal_with_default(const std::string& metric, bool maximize, const GoalOptions& options) {
  Goal goal{metric, maximize, kind_of_metric(metric, maximize)};
  // Two builds of one program differ by a percent or two in time and memory.
  if (goal.kind != Goal::Kind::quality) goal.minimum = 0.05;
  if (goal.kind == Goal::Kind::time && options.min_slowdown) {
    goal.minimum = *options.min_slowdown;
    goal.is_strict = true;
  }
  if (goal.kind == Goal::Kind::quality && maximize && options.min_accuracy_drop) {
    goal = {metric, maximize, goal.kind, *options.min_accuracy_drop, false, true};
  }
  return goal;
}

void apply_min_change(const std::string& text, Goals& goals) {
  const size_t start = text.rfind('=') + 1;
  const std::string name = text.substr(0, std::max<size_t>(start, 1) - 1);
  const bool is_share = text.ends_with('%');
  const char* end = text.data() + text.size() - size_t(is_share);
  double size = 0;
  const auto [stop, error] = std::from_chars(text.data() + start, end, size);
  require(error == std::errc() && stop == end && std::isfinite(size) && size > 0,
          "--min-change {}: give a positive size, as in 0.005, 2% or accuracy=0.005", text);
  bool applies = false;
  for (Goal& goal : goals) {
    if (goal.metric.find(name) == std::string::npos) continue;
    goal = {goal.metric, goal.maximize, goal.kind, is_share ? size / 100 : size, is_share, true};
    applies = true;
  }
  require(applies, "--min-change {}: no metric has '{}' in it", text, name);
}

}  // namespace

bool is_named_as_quality(const std::string& metric) {
  return has_any(
      words_of_metric(metric),
      "loss losses acc accuracy error err score reward return perplexity ppl auc mse mae rmse");
}

Goals goals_of(const GoalOptions& options) {
  Goals goals;
  for (const bool maximize : {true, false}) {
    for (const std::string& metric : maximize ? options.maximize : options.minimize) {
      require(std::ranges::count(goals, metric, &Goal::metric) == 0,
              "the metric '{}' is given twice", metric);
      goals.push_back(goal_with_default(metric, maximize, options));
    }
  }
  require(!options.min_slowdown || std::ranges::count(goals, Goal::Kind::time, &Goal::kind) > 0,
          "--min-slowdown: no metric is named like a time; use --min-change NAME=SIZE%");
  require(!options.min_accuracy_drop || !std::ranges::all_of(goals, &Goal::is_share),
          "--min-accuracy-drop: no measure of quality is maximized; use --min-change NAME=SIZE");
  // One that names its metric goes over one that is for all.
  std::vector<std::string> changes = options.min_changes;
  std::ranges::stable_partition(
      changes, [](const std::string& text) { return text.find('=') == std::string::npos; });
  for (const std::string& text : changes) apply_min_change(text, goals);
  return goals;
}

}  // namespace lockstep::gate
