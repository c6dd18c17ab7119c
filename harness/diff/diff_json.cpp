#include <array>

#include "harness/diff/diff.hpp"

namespace lockstep {
namespace {

Json side_of(const DumpTensor& tensor) {
  return {{"name", tensor.name}, {"dtype", tensor.type_name()}, {"shape", tensor.shape}};
}

Json entry_of(const TensorResult& result) {
  const PairVerdict& verdict = result.verdict;
  Json entry{{"name", result.expected->name},
             {"status", to_string(result.status)},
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
                          {"absolute", tolerance.absolute},
                          {"measured", tolerance.measured}};
  }
  if (!verdict.layout.empty()) entry["layout"] = verdict.layout;
  if (!verdict.padding.empty()) entry["padding"] = verdict.padding;
  if (result.expected->sketch) entry["sketch"] = true;
  if (verdict.excuse == Excuse::kink) entry["kink"] = true;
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

std::string_view to_string(TensorStatus status) {
  constexpr std::array names{"pass", "fail", "missing", "left-out", "not-judged"};
  return names[size_t(status)];
}

void add_to_json(Json& document, const DiffReport& report) {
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
  for (const Dump* dump : {&report.expected, &report.actual}) {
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

}  // namespace lockstep
