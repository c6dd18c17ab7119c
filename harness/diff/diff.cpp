#include "harness/diff/diff.hpp"

#include <algorithm>

#include "harness/diff/gradients.hpp"
#include "harness/diff/items.hpp"
#include "harness/diff/layers.hpp"
#include "harness/diff/lone_results.hpp"
#include "harness/diff/roles.hpp"

namespace lockstep {
namespace {

/// An input comes before every layer. Weights, which agree exactly, may have been saved before it.
void blame_inputs(std::vector<TensorResult>& tensors) {
  const auto may_be_input = [](const TensorResult& result) {
    return ends_in_input(result.expected->name);
  };
  const auto is_input_or_weight = [](const TensorResult& result) {
    const std::string& name = result.expected->name;
    return (bare_name(name).starts_with("input") && names_the_input(name)) ||
           (result.status == TensorStatus::pass && result.verdict.used == 0);
  };
  const auto is_layer = [&](const TensorResult& result) {
    return !may_be_input(result) && !result.expected->attribute;
  };
  if (std::ranges::none_of(tensors, is_layer)) return;
  const auto first_layer = std::max(std::ranges::find_if_not(tensors, may_be_input),
                                    std::ranges::find_if_not(tensors, is_input_or_weight));
  for (TensorResult& result : std::span(tensors.begin(), first_layer)) {
    std::optional<Diagnosis>& found = result.verdict.diagnosis;
    if (!found || result.status != TensorStatus::fail || result.differs_in_layout()) continue;
    found = {Cause::inputs_differ, "the two sides were not given the same data: " + found->finding,
             "compare the preprocessing, or feed both from one file", found->map};
  }
}

/// Looks for the partners of `own` tensors that are `alone` among what `other` could not read.
void find_unread_partners(const std::vector<const DumpTensor*>& alone, const Dump& own,
                          const Dump& other, DiffReport& report) {
  std::map<std::string, const SkippedEntry*> entries;
  for (const SkippedEntry& entry : other.skipped) entries[spelling_of(entry.name)] = &entry;
  for (const SkippedEntry& twin : own.skipped) entries.erase(spelling_of(twin.name));
  for (const DumpTensor* tensor : alone) {
    const auto partner = entries.extract(spelling_of(tensor->name));
    if (partner) report.unread_partners[tensor] = partner.mapped();
  }
}

void add_sketch_findings(const PairVerdict& verdict, std::vector<std::string>& lines) {
  if (const auto& worst = verdict.worst; worst && worst->used > 1) {
    lines.push_back("of its exact samples, the " +
                    describe_worst(worst->position, worst->expected, worst->actual, worst->used));
  }
  if (verdict.same_shape && std::isfinite(verdict.used)) {
    lines.push_back(
        fmt::format("in all: a relative error of about {:.2g} ({:.3g} times the tolerance)",
                    verdict.error, verdict.used));
  }
  lines.emplace_back(
      "the golden has only a sketch of it; a correct dump would show more of the cause");
}

}  // namespace

const TensorResult* DiffReport::first() const {
  const auto found = std::ranges::find_if(tensors, &TensorResult::diverges);
  if (found == tensors.end()) return nullptr;
  const auto in_values = std::find_if(found, tensors.end(), [](const TensorResult& result) {
    return result.diverges() && !result.differs_in_layout();
  });
  // If the very next layer is wrong, it has misread the first tensor of another layout.
  return in_values == tensors.end() || in_values == found + 1 ? &*found : &*in_values;
}

int64_t DiffReport::count(TensorStatus status) const {
  return std::ranges::count(tensors, status, &TensorResult::status);
}

DiffReport diff_dumps(const Dump& expected, const Dump& actual, const DiffOptions& options,
                      Checklist& list, const DiffProgress& progress) {
  const GuessOptions guess{options.only_common};
  DiffReport report{
      expected, actual,
      match_tensors(expected, actual, options.map, options.may_guess ? &guess : nullptr)};
  if (options.only_common) pair_lone_results(report.matching, expected, actual);
  std::vector<Matching::Pair>& pairs = report.matching.pairs;
  if (report.matching.order_is_guess) {
    std::ranges::stable_partition(
        pairs, [](const Matching::Pair& pair) { return names_the_input(pair.expected->name); });
  }
  int64_t total = 0;
  std::vector<const DumpTensor*> alone;
  for (const Matching::Pair& pair : pairs) {
    if (pair.actual) total += pair.expected->count();
    if (!pair.actual && !pair.left_out) alone.push_back(pair.expected);
  }
  find_unread_partners(alone, expected, actual, report);
  find_unread_partners(report.matching.extra, actual, expected, report);
  // No option makes a pass of comparing nothing.
  const bool any_in_common = report.matching.any_in_common();

  NoiseRun noise;
  if (options.noise) {
    noise = pair_noise(expected, actual, report.matching, *options.noise, options.map);
  }
  report.has_noise_run = !noise.empty();
  report.noise_is_a_copy = options.noise && noise.empty();
  LayerJudge judge(report.matching,
                   {.tolerance = options.tolerance,
                    .any_layout = options.any_layout,
                    .gradients = order_gradients(report.matching, options.gradients),
                    .noise = std::move(noise),
                    .stored_noise = options.stored_noise,
                    .paddings = find_paddings(expected, actual)});
  int64_t done = 0;
  for (const Matching::Pair& pair : pairs) {
    TensorResult result{pair.expected, pair.actual, TensorStatus::left_out};
    if (pair.actual) {
      result.verdict = judge.judge(report.tensors.size(), [&](int64_t count) {
        progress(pair.expected->name, done += count, total);
      });
      result.status = result.verdict.passed ? TensorStatus::pass : TensorStatus::fail;
    } else if (report.unread_partners.contains(pair.expected)) {
      result.status = TensorStatus::not_judged;
    } else if (pair.expected->attribute) {
      // Most formats cannot hold one, so its absence is no fault.
      if (!pair.left_out && !options.only_common) result.status = TensorStatus::not_judged;
    } else if (!any_in_common) {
      result.status = TensorStatus::missing;
      result.verdict.diagnosis = {Cause::missing, "the two sides have no tensor in common",
                                  "pair the names in a file, and pass it with --map"};
    } else if (!pair.left_out && !options.only_common) {
      result.status = TensorStatus::missing;
      result.verdict.diagnosis = {Cause::missing, actual.path + " has no tensor of this name",
                                  "pair the names with --map, or pass --common if it is meant"};
    }
    report.tensors.push_back(std::move(result));
  }
  blame_inputs(report.tensors);
  add_items(list, report, options.only_common);
  return report;
}

std::string shown_name(const DumpTensor& tensor) {
  return tensor.name.empty() ? "\"\"" : tensor.name;
}

std::vector<std::string> findings_of(const PairVerdict& verdict) {
  const std::optional<Diagnosis>& found = verdict.diagnosis;
  std::vector<std::string> lines{found ? found->headline() : "it diverges after an earlier tensor"};
  if (verdict.excuse != Excuse::layout && !verdict.layout.empty()) {
    lines.push_back("the values were compared " + verdict.layout);
  }
  if (!verdict.padding.empty()) {
    lines.push_back(fmt::format("that leaves out what {} marks as padding", verdict.padding));
  }
  if (verdict.sketched && verdict.excuse != Excuse::layout) {
    add_sketch_findings(verdict, lines);
  } else if (const auto& worst = verdict.worst; worst && verdict.excuse != Excuse::layout) {
    lines.push_back(describe_worst(worst->position, worst->expected, worst->actual, worst->used));
    if (verdict.wrong == 0 && verdict.used > 1) {
      lines.push_back(fmt::format("in all: a relative error of {:.2g} ({:.3g} times the tolerance)",
                                  verdict.error, verdict.used));
    }
  }
  if (found && !found->advice.empty()) lines.push_back("try: " + found->advice);
  return lines;
}

}  // namespace lockstep
