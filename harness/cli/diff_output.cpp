#include "harness/cli/diff_output.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <nlohmann/json.hpp>

#include "engine/base/text.hpp"
#include "harness/cli/check_output.hpp"

namespace lockstep::cli {
namespace {

constexpr std::array status_names{"pass", "fail", "missing", "left-out"};

std::string type_of(const DumpTensor& tensor) {
  return fmt::format("{}{}", info(tensor.type).name, to_string(tensor.shape));
}

std::string counted(int64_t count, std::string_view one, std::string_view several) {
  return fmt::format("{} {}", count, count == 1 ? one : several);
}

void add_cause(std::vector<std::string>& lines, const PairVerdict& verdict) {
  if (!verdict.diagnosis) return;
  lines.push_back(verdict.diagnosis->headline());
  if (const auto& worst = verdict.worst) {
    lines.push_back(describe_worst(worst->position, worst->expected, worst->actual, worst->used));
    if (verdict.wrong == 0) {
      lines.push_back(fmt::format("in all: a relative error of {:.2g} ({:.3g} times the tolerance)",
                                  verdict.error, verdict.used));
    }
  }
  if (!verdict.diagnosis->advice.empty()) lines.push_back("try: " + verdict.diagnosis->advice);
}

void print_failure(Console& console, const DiffReport& report, const TensorResult& first) {
  std::string last_good;
  for (const TensorResult& result : std::span(report.tensors.data(), &first)) {
    if (result.status == TensorStatus::pass) last_good = result.expected->name;
  }
  std::vector<std::string> lines;
  add_cause(lines, first.verdict);
  // A tensor that was not dumped cannot have spoilt the next.
  const auto failed = std::ranges::find(report.tensors, TensorStatus::fail, &TensorResult::status);
  if (failed != report.tensors.end() && &*failed != &first) {
    lines.push_back("the first that is there and diverges: " + failed->expected->name);
    add_cause(lines, failed->verdict);
  }
  if (const int64_t later = report.count(TensorStatus::fail) - 1; later > 0) {
    lines.push_back(report.matching.order_is_guess
                        ? counted(later, "other tensor differs", "other tensors differ") +
                              ", and the order is a guess"
                        : counted(later, "later tensor inherits", "later tensors inherit") +
                              " the error");
  }
  console.verdict("FAIL",
                  fmt::format("first divergence: {}{}", first.expected->name,
                              last_good.empty() ? "" : " (last good: " + last_good + ")"),
                  lines);
}

void print_pass(Console& console, const DiffReport& report, int64_t skipped) {
  const TensorResult& closest = *std::ranges::max_element(
      report.tensors, {}, [](const TensorResult& result) { return result.verdict.used; });
  const std::string agree =
      counted(report.count(TensorStatus::pass), "tensor agrees", "tensors agree");
  std::string text =
      closest.verdict.used == 0
          ? agree + " exactly"
          : fmt::format("{}; the closest, {}, used {:.2g}% of its tolerance", agree,
                        closest.expected->name, std::min(99.0, 100 * closest.verdict.used));
  if (skipped > 0) text += "; " + counted(skipped, "entry was", "entries were") + " not compared";
  console.verdict("PASS", text);
}

std::string describe(const Tolerance& tolerance) {
  if (tolerance.norm) {
    return fmt::format(
        "{:.2g} of a tensor's norm; in one element, {:.2g} of its value or of the tensor's RMS",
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
    if (result.status == TensorStatus::fail) break;
  }
  for (const auto& [basis, results] : first_and_last) {
    console.line("  tolerance for {}: {}", basis, describe(results.first->verdict.tolerance));
    const Tolerance& last = results.second->verdict.tolerance;
    if (!last.widened) continue;
    console.line("    by {}, inherited error had widened those to {:.2g} and {:.2g}",
                 results.second->expected->name, last.norm.value_or(0), last.element);
  }
}

void print_names(Console& console, std::string_view label, std::vector<std::string> names) {
  constexpr size_t shown = 8;
  if (names.empty()) return;
  const size_t more = names.size() - std::min(names.size(), shown);
  names.resize(names.size() - more);
  console.line("  {}: {}{}", label, join(names),
               more > 0 ? fmt::format(" and {} more (see --list)", more) : "");
}

void print_uncompared(Console& console, const DiffReport& report) {
  std::vector<std::string> missing;
  std::vector<std::string> left_out;
  std::vector<std::string> not_finite;
  std::vector<std::string> extra;
  for (const TensorResult& result : report.tensors) {
    const std::string& name = result.expected->name;
    if (result.status == TensorStatus::missing) missing.push_back(name);
    if (result.status == TensorStatus::left_out) left_out.push_back(name);
    if (result.verdict.passed && result.verdict.nothing_finite) not_finite.push_back(name);
  }
  extra.reserve(report.matching.extra.size());
  for (const DumpTensor* tensor : report.matching.extra) extra.push_back(tensor->name);
  print_names(console, "only in expected", missing);
  print_names(console, "only in actual", extra);
  print_names(console, "left out", left_out);
  print_names(console, "nothing but NaN or infinity on both sides", not_finite);
}

/// Only the last is spelt out: in an earlier layer, an error that matters shows in the next.
void print_faint(Console& console, const DiffReport& report) {
  std::string last;
  int64_t count = 0;
  for (const TensorResult& result : report.tensors) {
    const std::optional<FaintSlice>& faint = result.verdict.faint;
    if (!faint) continue;
    ++count;
    last = fmt::format("in {}, slice {} along axis {} is off by {:.0f}%", result.expected->name,
                       faint->index, faint->axis, 100 * faint->error);
  }
  if (count == 0) return;
  console.line("  warning: {}, but is too small beside the rest to fail", last);
  console.line("    if it matters, save it as a tensor of its own, or pass --rtol and --atol{}",
               count > 1 ? fmt::format(" ({} tensors have such a slice)", count) : "");
}

void print_skipped(Console& console, const Dump& dump, bool list) {
  std::map<std::string, std::vector<std::string>> by_reason;
  for (const SkippedEntry& entry : dump.skipped) {
    by_reason[entry.reason].push_back(entry.name);
    if (list) console.line("  skipped   {} in {}: {}", entry.name, dump.path, entry.reason);
  }
  if (list) return;
  for (const auto& [reason, names] : by_reason) {
    print_names(console, "skipped in " + dump.path, names);
    console.line("    {}", reason);
  }
}

void print_list(Console& console, const DiffReport& report) {
  for (const TensorResult& result : report.tensors) {
    std::string line = fmt::format("  {:<9} {}  {}", status_names[size_t(result.status)],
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
    console.line("  {:<9} {}  {}", "extra", tensor->name, type_of(*tensor));
  }
}

Json side_of(const DumpTensor& tensor) {
  return {{"name", tensor.name}, {"dtype", info(tensor.type).name}, {"shape", tensor.shape}};
}

Json entry_of(const TensorResult& result) {
  const PairVerdict& verdict = result.verdict;
  Json entry{{"name", result.expected->name},
             {"status", status_names[size_t(result.status)]},
             {"expected", side_of(*result.expected)},
             {"actual", result.actual ? side_of(*result.actual) : Json()}};
  if (verdict.same_shape) {
    const Tolerance& tolerance = verdict.tolerance;
    entry["error"] = json_number(verdict.error);
    entry["used"] = json_number(verdict.used);
    entry["wrong"] = verdict.wrong;
    entry["allowance"] = {{"basis", tolerance.basis},
                          {"norm", tolerance.norm ? Json(*tolerance.norm) : Json()},
                          {"element", tolerance.element},
                          {"absolute", tolerance.absolute}};
  }
  if (const auto& worst = verdict.worst) {
    entry["worst"] = {{"index", worst->position},
                      {"expected", json_number(double(worst->expected))},
                      {"actual", json_number(double(worst->actual))}};
  }
  if (const auto& faint = verdict.faint) {
    entry["faint"] = {{"axis", faint->axis}, {"index", faint->index}, {"error", faint->error}};
  }
  if (const auto& found = verdict.diagnosis) {
    entry["cause"] = to_string(found->cause);
    entry["finding"] = found->finding;
    entry["advice"] = found->advice;
    add_error_map(entry, found->map);
  }
  return entry;
}

}  // namespace

void print_diff(Console& console, const DiffReport& report, const Dump& expected,
                const Dump& actual, bool list) {
  if (const TensorResult* first = report.first()) {
    print_failure(console, report, *first);
  } else {
    print_pass(console, report, std::max(std::ssize(expected.skipped), std::ssize(actual.skipped)));
    print_faint(console, report);
  }
  print_tolerances(console, report);
  if (report.tensors.size() > 1) console.line("  order: {}", report.matching.order);
  for (const std::string& note : report.matching.notes) console.line("  names: {}", note);
  print_uncompared(console, report);
  if (list) print_list(console, report);
  for (const Dump* dump : {&expected, &actual}) print_skipped(console, *dump, list);
}

void add_to_json(Json& document, const DiffReport& report, const Dump& expected,
                 const Dump& actual) {
  const TensorResult* first = report.first();
  Json tensors = Json::array();
  for (const TensorResult& result : report.tensors) tensors.push_back(entry_of(result));
  for (const DumpTensor* tensor : report.matching.extra) {
    tensors.push_back({{"name", tensor->name},
                       {"status", "extra"},
                       {"expected", nullptr},
                       {"actual", side_of(*tensor)}});
  }
  Json skipped = Json::array();
  for (const Dump* dump : {&expected, &actual}) {
    for (const SkippedEntry& entry : dump->skipped) {
      skipped.push_back({{"file", dump->path}, {"name", entry.name}, {"reason", entry.reason}});
    }
  }
  document["first"] = first ? Json(first->expected->name) : Json();
  document["cause"] = first ? entry_of(*first)["cause"] : Json();
  document["order"] = report.matching.order;
  document["order_is_guess"] = report.matching.order_is_guess;
  document["tensors"] = std::move(tensors);
  document["skipped"] = std::move(skipped);
}

}  // namespace lockstep::cli
