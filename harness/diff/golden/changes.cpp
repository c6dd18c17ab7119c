#include "harness/diff/golden/changes.hpp"

namespace lockstep {
namespace {

std::string change_of_type(const DumpTensor& before, const DumpTensor& now) {
  const auto spelt = [&](const DumpTensor& tensor) {
    return fmt::format("{}{}{}", before.name == now.name ? "" : tensor.name + " ",
                       tensor.type_name(), to_string(tensor.shape));
  };
  return spelt(before) == spelt(now) ? "" : fmt::format("{} to {}", spelt(before), spelt(now));
}

}  // namespace

GoldenChanges changes_from(const DumpGolden& earlier, const Dump& now,
                           const DiffProgress& progress) {
  DiffOptions options{.may_guess = false};
  earlier.add_to(options);
  Checklist unused;
  const DiffReport report = diff_dumps(earlier.dump, now, options, unused, progress);
  GoldenChanges changes;
  for (const TensorResult& result : report.tensors) {
    const std::string name = shown_name(*result.expected);
    const PairVerdict& verdict = result.verdict;
    if (!result.actual) {
      changes.removed.push_back(name);
      continue;
    }
    const MovedTensor moved{name, verdict.same_shape ? verdict.error : HUGE_VAL, !verdict.passed,
                            change_of_type(*result.expected, *result.actual)};
    if (moved.error == 0 && verdict.used == 0 && !moved.beyond && moved.became.empty()) {
      ++changes.unchanged;
      continue;
    }
    changes.moved.push_back(moved);
    if (!moved.beyond || !changes.findings.empty()) continue;
    changes.first = name;
    changes.findings = findings_of(verdict);
  }
  for (const DumpTensor* tensor : report.matching.extra) {
    changes.added.push_back(shown_name(*tensor));
  }
  return changes;
}

Json to_json(const GoldenChanges& changes) {
  Json moved = Json::array();
  for (const MovedTensor& tensor : changes.moved) {
    moved.push_back({{"name", tensor.name},
                     {"error", json_number(tensor.error)},
                     {"beyond_tolerance", tensor.beyond}});
    if (!tensor.became.empty()) moved.back()["became"] = tensor.became;
  }
  return {{"moved", moved},
          {"added", changes.added},
          {"removed", changes.removed},
          {"unchanged", changes.unchanged}};
}

}  // namespace lockstep
