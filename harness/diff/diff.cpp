#include "harness/diff/diff.hpp"

#include <algorithm>
#include <set>

#include "engine/base/error.hpp"

namespace lockstep {
namespace {

/// In lower case, and without the numbers around it.
std::string bare(std::string_view name) {
  constexpr std::string_view filler = "0123456789/";
  std::string text = spelling_of(name);
  for (char& c : text) c = c >= 'A' && c <= 'Z' ? char(c - 'A' + 'a') : c;
  text.erase(text.find_last_not_of(filler) + 1);
  return text.erase(0, text.find_first_not_of(filler));
}

/// A dump does not say which tensors were fed to the model, so this goes by their usual names.
bool names_the_input(std::string_view name) {
  static const std::set<std::string> usual{
      "input", "inputs", "input/ids",    "input/tensor",   "input/image",    "input/data",
      "image", "images", "pixel/values", "input/features", "tokens",         "pixels",
      "data",  "x",      "model/input",  "input/values",   "attention/mask", "token/type/ids"};
  return usual.contains(bare(name)) || bare(name.substr(0, name.find('/'))) == "inputs";
}

/// The end of a path may name the input, as in "body/0_input", but only before every layer:
/// "fc2/input" does not. Weights, which agree exactly, may have been saved before a plain name.
void blame_inputs(std::vector<TensorResult>& tensors) {
  const auto may_be_input = [](const TensorResult& result) {
    const std::string& name = result.expected->name;
    return names_the_input(name) || names_the_input(name.substr(name.rfind('/') + 1));
  };
  const auto is_input_or_weight = [](const TensorResult& result) {
    const std::string& name = result.expected->name;
    return (bare(name).starts_with("input") && names_the_input(name)) ||
           (result.status == TensorStatus::pass && result.verdict.used == 0);
  };
  if (std::ranges::all_of(tensors, may_be_input)) return;
  const auto first_layer = std::max(std::ranges::find_if_not(tensors, may_be_input),
                                    std::ranges::find_if_not(tensors, is_input_or_weight));
  for (TensorResult& result : std::span(tensors.begin(), first_layer)) {
    std::optional<Diagnosis>& found = result.verdict.diagnosis;
    if (!found || result.status != TensorStatus::fail) continue;
    found = {Cause::inputs_differ, "the two sides were not given the same data: " + found->finding,
             "compare the preprocessing, or feed both from one file", found->map};
  }
}

/// A tensor whose partner is there but cannot be read is neither missing nor extra.
void require_readable(const DumpTensor& tensor, const Dump& other) {
  const auto entry = std::ranges::find(other.skipped, tensor.name, &SkippedEntry::name);
  if (entry != other.skipped.end()) fail("{}: {} is {}", other.path, entry->name, entry->reason);
}

}  // namespace

const TensorResult* DiffReport::first() const {
  const auto found = std::ranges::find_if(tensors, &TensorResult::diverges);
  return found == tensors.end() ? nullptr : &*found;
}

int64_t DiffReport::count(TensorStatus status) const {
  return std::ranges::count(tensors, status, &TensorResult::status);
}

DiffReport diff_dumps(const Dump& expected, const Dump& actual, const DiffOptions& options,
                      const DiffProgress& progress) {
  DiffReport report{match_tensors(expected, actual, options.map)};
  std::vector<Matching::Pair>& pairs = report.matching.pairs;
  if (report.matching.order_is_guess) {
    std::ranges::stable_partition(
        pairs, [](const Matching::Pair& pair) { return names_the_input(pair.expected->name); });
  }
  int64_t total = 0;
  for (const Matching::Pair& pair : pairs) {
    if (pair.actual) total += pair.expected->count();
    if (!pair.actual && !pair.left_out) require_readable(*pair.expected, actual);
  }
  for (const DumpTensor* tensor : report.matching.extra) require_readable(*tensor, expected);
  // No option makes a pass of comparing nothing.
  const bool any_in_common = std::ranges::any_of(pairs, &Matching::Pair::actual);

  Tolerances tolerances(options.tolerance);
  int64_t done = 0;
  bool find_cause = true;
  for (const Matching::Pair& pair : pairs) {
    TensorResult result{pair.expected, pair.actual, TensorStatus::left_out};
    if (pair.actual) {
      result.verdict =
          judge_pair(*pair.expected, *pair.actual, tolerances, find_cause,
                     [&](int64_t count) { progress(pair.expected->name, done += count, total); });
      result.status = result.verdict.passed ? TensorStatus::pass : TensorStatus::fail;
      find_cause = find_cause && result.verdict.passed;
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
  return report;
}

}  // namespace lockstep
