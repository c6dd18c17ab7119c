#include "harness/cli/diff_output.hpp"

#include <algorithm>
#include <map>

#include "engine/base/text.hpp"

namespace lockstep::cli {
namespace {

std::string type_of(const DumpTensor& tensor) {
  return fmt::format("{}{}", tensor.type_name(), to_string(tensor.shape));
}

std::string counted(int64_t count, std::string_view one, std::string_view several) {
  return fmt::format("{} {}", count, count == 1 ? one : several);
}

Wording failure_wording(const DiffReport& report, const TensorResult& first) {
  std::string last_good;
  for (const TensorResult& result : std::span(report.tensors.data(), &first)) {
    if (result.status == TensorStatus::pass) last_good = shown_name(*result.expected);
  }
  std::vector<std::string> lines = findings_of(first.verdict);
  // A tensor that was not dumped cannot have spoilt the next.
  const std::span rest(&first, std::to_address(report.tensors.end()));
  const auto failed = std::ranges::find(rest, TensorStatus::fail, &TensorResult::status);
  if (failed != rest.end() && failed != rest.begin()) {
    lines.push_back("the first that is there and diverges: " + shown_name(*failed->expected));
    std::ranges::copy(findings_of(failed->verdict), std::back_inserter(lines));
  }
  const int64_t moved = std::ranges::count_if(report.tensors, &TensorResult::differs_in_layout);
  const int64_t later = report.count(TensorStatus::fail) - moved - !first.differs_in_layout();
  if (later > 0) {
    lines.push_back(report.matching.order_is_guess
                        ? counted(later, "other tensor differs", "other tensors differ") +
                              ", and the order is a guess"
                        : counted(later, "later tensor inherits", "later tensors inherit") +
                              " the error");
  }
  if (moved > int64_t(first.differs_in_layout())) {
    lines.push_back(counted(moved, "tensor differs", "tensors differ") + " in layout alone");
  }
  return {.fail = fmt::format("first divergence: {}{}", shown_name(*first.expected),
                              last_good.empty() ? "" : " (last good: " + last_good + ")"),
          .details = lines};
}

Wording pass_wording(const DiffReport& report) {
  const auto used = [](const TensorResult& result) {
    const bool plain = result.status == TensorStatus::pass && result.verdict.excuse != Excuse::kink;
    return plain ? result.verdict.used : 0;
  };
  const TensorResult& closest = *std::ranges::max_element(report.tensors, {}, used);
  const std::string agree =
      counted(report.count(TensorStatus::pass), "tensor agrees", "tensors agree");
  const int64_t faint = std::ranges::count_if(report.tensors, [](const TensorResult& result) {
    return result.verdict.agreement == Agreement::within_tolerance_of_zero;
  });
  if (faint > 0) {
    return {fmt::format("{}, and {} too faint to judge", agree,
                        counted(faint, "inner one is", "inner ones are"))};
  }
  if (used(closest) == 0) return {agree + " exactly"};
  return {fmt::format("{}; the closest, {}, used {:.2g}% of its tolerance", agree,
                      shown_name(*closest.expected), std::min(99.0, 100 * used(closest)))};
}

std::string describe(const Tolerance& tolerance) {
  if (tolerance.norm) {
    return fmt::format(
        "{:.2g} of a tensor's norm; in one element, {:.2g} of its value or of those around it",
        *tolerance.norm, tolerance.element);
  }
  if (tolerance.absolute == 0 && tolerance.element == 0) return "no difference";
  return fmt::format("{:g} + {:g} * |expected| in each element", tolerance.absolute,
                     tolerance.element);
}

/// A line for each basis, and one for the furthest that earlier errors widened it.
void print_tolerances(Console& console, const DiffReport& report) {
  std::map<std::string, std::pair<const TensorResult*, const TensorResult*>> first_and_last;
  for (const TensorResult& result : report.tensors) {
    if (result.verdict.same_shape && result.expected->count() > 0) {
      first_and_last.try_emplace(result.verdict.tolerance.basis, &result, &result)
          .first->second.second = &result;
    }
    if (result.status == TensorStatus::fail && !result.differs_in_layout()) break;
  }
  const int64_t measured = std::ranges::count_if(
      report.tensors, [](const TensorResult& result) { return result.verdict.tolerance.measured; });
  if (measured > 0) {
    console.line("  tolerance: 3 times the noise that {}, for {} of {} tensors",
                 report.has_noise_run ? "--noise shows" : "the golden holds", measured,
                 report.tensors.size());
    return;
  }
  for (const auto& [basis, results] : first_and_last) {
    console.line("  tolerance for {}: {}", basis, describe(results.first->verdict.tolerance));
    const Tolerance& last = results.second->verdict.tolerance;
    if (!last.widened) continue;
    console.line("    by {}, inherited error had widened those to {:.2g} and {:.2g}",
                 results.second->expected->name, last.norm.value_or(0), last.element);
  }
}

void print_missing(Console& console, const DiffReport& report) {
  constexpr size_t shown = 8;
  std::vector<std::string> names;
  for (const TensorResult& result : report.tensors) {
    if (result.status == TensorStatus::missing) names.push_back(shown_name(*result.expected));
  }
  if (names.empty()) return;
  const size_t more = names.size() - std::min(names.size(), shown);
  names.resize(names.size() - more);
  console.line("  only in expected: {}{}", join(names),
               more > 0 ? fmt::format(" and {} more (see --list)", more) : "");
}

/// Only the last is spelt out: in an earlier layer, an error that matters shows in the next.
void print_faint(Console& console, const DiffReport& report) {
  std::string last;
  int64_t count = 0;
  for (const TensorResult& result : report.tensors) {
    const std::optional<WrongSlice>& faint = result.verdict.faint;
    if (!faint || result.status != TensorStatus::pass) continue;
    ++count;
    last = fmt::format("in {}, {}", result.expected->name, faint->describe());
  }
  if (count == 0) return;
  console.line("  warning: {}, which the rest's rounding may explain", last);
  console.line("    if it matters, save it as a tensor of its own, or pass --rtol and --atol{}",
               count > 1 ? fmt::format(" ({} tensors have such a slice)", count) : "");
}

/// What a pass has let go, and why.
void print_excuses(Console& console, const DiffReport& report) {
  std::vector<const TensorResult*> padded;
  int64_t moved = 0;
  for (const TensorResult& result : report.tensors) {
    if (result.status != TensorStatus::pass) continue;
    moved += !result.verdict.layout.empty();
    if (result.verdict.excuse == Excuse::padding) padded.push_back(&result);
    if (result.verdict.excuse != Excuse::kink) continue;
    console.line(
        "  kink: at {} the error jumps to {} in a few channels and is passed on, as when "
        "a ReLU's unit is on in one run only",
        shown_name(*result.expected), as_percentage(result.verdict.error));
  }
  if (report.noise_is_a_copy) {
    console.line("  noise: that run has the very values of the actual one, so it is not used");
  }
  if (!padded.empty()) {
    console.line("  padding: {} only at positions that {} marks as padding, first {}",
                 counted(std::ssize(padded), "tensor differs", "tensors differ"),
                 padded[0]->verdict.padding, shown_name(*padded[0]->expected));
  }
  if (moved > 0) {
    console.line("  layout: {} transposed or reshaped",
                 counted(moved, "tensor was", "tensors were"));
  }
}

void print_list(Console& console, const DiffReport& report) {
  for (const TensorResult& result : report.tensors) {
    std::string line = fmt::format("  {:<10} {}  {}", to_string(result.status),
                                   result.expected->name, type_of(*result.expected));
    if (result.actual && type_of(*result.actual) != type_of(*result.expected)) {
      line += " against " + type_of(*result.actual);
    }
    if (result.verdict.same_shape) {
      line += fmt::format("  error {:.2g}, {:.2g} times the tolerance", result.verdict.error,
                          result.verdict.used);
    }
    console.line("{}", line);
  }
  for (const DumpTensor* tensor : report.matching.extra) {
    console.line("  {:<10} {}  {}", "extra", tensor->name, type_of(*tensor));
  }
  for (const Dump* dump : {&report.expected, &report.actual}) {
    for (const SkippedEntry& entry : dump->skipped) {
      console.line("  skipped    {} in {}: {}", entry.name, dump->path, entry.reason);
    }
  }
}

}  // namespace

void print_diff(Console& console, const DiffReport& report, const Checklist& items,
                const std::vector<std::string>& notes, bool list) {
  const TensorResult* first = report.first();
  console.conclude(items, first ? failure_wording(report, *first) : pass_wording(report));
  if (!first) print_faint(console, report);
  print_excuses(console, report);
  print_tolerances(console, report);
  if (report.tensors.size() > 1) console.line("  order: {}", report.matching.order);
  for (const std::string& note : report.matching.notes) console.line("  names: {}", note);
  for (const std::string& note : notes) console.line("  {}", note);
  print_missing(console, report);
  console.list_waived(items);
  if (list) print_list(console, report);
}

}  // namespace lockstep::cli
