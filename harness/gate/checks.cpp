// What two runs of `check` say of each other. They have no noise, so no statistics are needed.

#include <algorithm>
#include <cmath>
#include <set>

#include "engine/core/text.hpp"
#include "harness/check/golden_file.hpp"
#include "harness/gate/sections.hpp"

namespace lockstep::gate {
namespace {

using Names = std::vector<std::string>;

bool in_network(const Checked& row) { return row.case_id.starts_with("network/"); }

std::string row_name(const Checked& row) {
  return fmt::format("{} on {}", row.op, row.kernel.empty() ? row.backend : row.kernel);
}

std::string some_of(const Names& names) {
  constexpr size_t shown = 3;
  if (names.size() <= shown) return join(names);
  return fmt::format("{} and {} more", join({names.begin(), names.begin() + shown}),
                     names.size() - shown);
}

std::map<std::string, std::string> golden_digests(const fs::path& folder, const Names& filters) {
  std::map<std::string, std::string> digests;
  if (!fs::is_directory(folder)) return digests;
  for (const auto& entry : fs::recursive_directory_iterator(folder)) {
    if (entry.path().extension() != ".h5" || entry.path().filename().string()[0] == '.') continue;
    try {
      const GoldenFile file = GoldenFile::read(entry.path());
      for (const std::string& id : file.ids()) {
        Group sealed = *file.find(id);
        sealed.seal();
        digests[id] = sealed.attribute("checksum");
      }
    } catch (const InputError&) {
      continue;  // `check` reports it, and its cases count as rewritten
    }
  }
  std::erase_if(digests, [&](const auto& digest) { return !matches(digest.first, filters); });
  return digests;
}

/// The results of each row, by case. A network counts as one row, whichever kernels it runs on.
using Rows = std::map<std::string, std::map<std::string, const Checked*>>;

Rows rows_that_ran(const Checks& checks, bool networks) {
  Rows rows;
  for (const Checked& row : checks.results) {
    if (!row.ran() || row.case_id == "coverage" || (in_network(row) && !networks)) continue;
    rows[in_network(row) ? "networks on " + row.backend : row_name(row)][row.case_id] = &row;
  }
  return rows;
}

void add_coverage(const Checks& base, const Checks& head, Comparisons& all) {
  Rows now = rows_that_ran(head, true);
  const size_t before = all.size();
  size_t count = 0;
  for (const auto& [name, cases] : rows_that_ran(base, true)) {
    Names lost;
    Names excused;
    for (const auto& [id, row] : cases) {
      const auto found = now[name].find(id);
      if (found == now[name].end()) {
        lost.push_back(id);
      } else if (found->second->status == "known" && row->status == "pass") {
        excused.push_back(id);
      }
    }
    count += cases.size();
    if (!lost.empty()) {
      all.push_back({"coverage", name, Outcome::fail, "no longer checked: " + some_of(lost)});
    }
    if (!excused.empty()) {
      all.push_back({"coverage", name, Outcome::fail,
                     "passed, and is now excused as a known deviation: " + some_of(excused)});
    }
  }
  if (all.size() == before && count > 0) {
    all.push_back({"coverage", "checks", Outcome::pass, fmt::format("all {} still run", count)});
  }
}

/// Another order of summation moves one case's error freely, but not the whole row's.
Comparison error_drift(const std::string& name,
                       const std::vector<std::pair<const Checked*, const Checked*>>& pairs) {
  constexpr double factor = 2;
  constexpr double least_in_mean = 0.02;
  constexpr double least_in_worst = 0.15;
  constexpr double least_in_one = 0.4;
  double mean_before = 0;
  double mean_after = 0;
  double worst_before = 0;
  double worst_after = 0;
  auto steepest = pairs[0];
  for (const auto& [before, after] : pairs) {
    mean_before += before->used / double(pairs.size());
    mean_after += after->used / double(pairs.size());
    worst_before = std::max(worst_before, before->used);
    worst_after = std::max(worst_after, after->used);
    if (after->used - before->used > steepest.second->used - steepest.first->used) {
      steepest = {before, after};
    }
  }
  const auto grew = [](double before, double after, double least) {
    return after > factor * before && after > before + least;
  };
  // The mean of a few cases is as unsteady as their worst.
  const double least = std::max(least_in_mean, least_in_worst / std::sqrt(double(pairs.size())));
  const bool drifted = grew(mean_before, mean_after, least) ||
                       grew(worst_before, worst_after, least_in_worst) ||
                       grew(steepest.first->used, steepest.second->used, least_in_one);
  Comparison result{.kind = "error",
                    .name = name,
                    .outcome = drifted ? Outcome::fail : Outcome::pass,
                    .summary = fmt::format(
                        "uses {:.1f}% -> {:.1f}% of its allowance on average, and at most "
                        "{:.0f}% -> {:.0f}%",
                        100 * mean_before, 100 * mean_after, 100 * worst_before, 100 * worst_after),
                    .before = mean_before,
                    .after = mean_after,
                    .detectable = std::max((factor - 1) * mean_before, least),
                    .kernel = steepest.second->kernel};
  if (drifted) {
    result.details = {fmt::format("most in {}: {:.0f}% -> {:.0f}%", steepest.first->case_id,
                                  100 * steepest.first->used, 100 * steepest.second->used)};
  }
  return result;
}

void add_error_drift(const Checks& base, const Checks& head, Comparisons& all) {
  Rows now = rows_that_ran(head, false);
  for (const auto& [name, cases] : rows_that_ran(base, false)) {
    // The 16-bit cases hide their errors under the rounding of their results.
    std::map<std::string, std::vector<std::pair<const Checked*, const Checked*>>> by_type;
    for (const auto& [id, before] : cases) {
      const auto after = now[name].find(id);
      if (after == now[name].end() || after->second->status != "pass") continue;
      const char* type = id.ends_with(".f16") ? " in f16" : id.ends_with(".bf16") ? " in bf16" : "";
      if (before->status == "pass") by_type[name + type].emplace_back(before, after->second);
    }
    for (const auto& [row, pairs] : by_type) all.push_back(error_drift(row, pairs));
  }
}

void add_placement(const Checks& base, const Checks& head, Comparisons& all) {
  const auto calls_of = [](const Checks& checks) {
    std::map<std::string, std::vector<CallProfile>> calls;
    for (const Checked& row : checks.results) {
      if (row.layer.empty()) continue;
      calls[row.case_id + " on " + row.backend].push_back({row.layer, row.op, row.kernel});
    }
    return calls;
  };
  const auto now = calls_of(head);
  for (const auto& [name, calls] : calls_of(base)) {
    if (now.contains(name)) all.push_back(compare_placement(name, calls, now.at(name)));
  }
}

/// A commit may change the reference and its goldens together, so the base's have the last word.
Comparison compare_goldens(const Side& base, const Side& head, const Settings& settings) {
  Names rewritten;
  for (const auto& [id, digest] : base.record.goldens) {
    const auto now = head.record.goldens.find(id);
    if (!matches(id, settings.scope.filters)) continue;
    if (now == head.record.goldens.end() || now->second != digest) rewritten.push_back(id);
  }
  if (rewritten.empty()) return {"golden", "goldens", Outcome::pass, "none was rewritten"};
  Comparison result{"golden", "goldens", Outcome::fail,
                    "rewritten or removed: " + some_of(rewritten)};
  if (!base.program) return result;

  settings.on_activity("checking against the base's goldens");
  const Checks checks =
      head.program->judged_by(*base.program).check(rewritten, settings.scope.backends, "huge");
  const Comparisons failures = failed_checks(checks);
  if (failures.empty()) {
    result.outcome = Outcome::pass;
    result.summary += "; the base's still hold";
    return result;
  }
  result.details = failures[0].details;
  result.details.insert(result.details.begin(), fmt::format("against the base's, {}: {}",
                                                            failures[0].name, failures[0].summary));
  return result;
}

}  // namespace

void run_checks(Side& side, const Settings& settings) {
  settings.on_activity("checking");
  const Program& program = *side.program;
  const Scope& scope = settings.scope;
  side.record.goldens = golden_digests(program.golden_folder(), scope.filters);
  // The other filters are for trainings and benchmarks.
  Names filters = scope.filters;
  try {
    const Names ids = filters.empty() ? Names() : program.case_ids(scope.suite);
    std::erase_if(filters, [&](const std::string& filter) {
      return std::ranges::none_of(ids, [&](const auto& id) { return matches(id, {filter}); });
    });
  } catch (const RunFailure& failure) {
    side.record.checks.errors = {failure.what()};
    return;
  }
  if (filters.empty() == scope.filters.empty()) {
    side.record.checks = program.check(filters, scope.backends, scope.suite);
  }
}

Comparisons failed_checks(const Checks& checks) {
  Comparisons failures;
  if (!checks.errors.empty()) {
    failures.push_back(
        {"check", "cases", Outcome::fail, "some could not be checked", checks.errors});
  }
  std::map<std::string, Names> cases;
  for (const Checked& row : checks.results) {
    if (!row.failed()) continue;
    const std::string name =
        row.layer.empty() ? row_name(row) : fmt::format("layer {} ({})", row.layer, row_name(row));
    if (!cases.contains(name)) {
      failures.push_back(
          {"check", name, Outcome::fail, "", row.details, {}, {}, {}, row.layer, row.kernel});
    }
    if (cases[name].empty() || cases[name].back() != row.case_id)
      cases[name].push_back(row.case_id);
  }
  for (Comparison& failure : failures) {
    if (failure.summary.empty()) failure.summary = "fails " + some_of(cases[failure.name]);
  }
  return failures;
}

Comparisons compare_checks(const Side& base, const Side& head, const Settings& settings) {
  const Checks& before = base.record.checks;
  const Checks& after = head.record.checks;
  Comparisons all = failed_checks(after);
  if (!before.errors.empty()) {
    all.push_back({"check", "the base", Outcome::inconclusive,
                   "some of its cases could not be checked", before.errors});
  }
  // Cases that could not be checked are reported once, and not again for each row.
  if (after.errors.empty()) add_coverage(before, after, all);
  add_error_drift(before, after, all);
  add_placement(before, after, all);
  if (!base.record.goldens.empty()) all.push_back(compare_goldens(base, head, settings));
  return all;
}

Comparison compare_placement(const std::string& name, const std::vector<CallProfile>& before,
                             const std::vector<CallProfile>& after) {
  using Kernels = std::map<std::pair<std::string, std::string>, std::set<std::string>>;
  const auto kernels_of = [](const std::vector<CallProfile>& calls) {
    Kernels kernels;
    for (const CallProfile& call : calls) kernels[{call.layer, call.op}].insert(call.kernel);
    return kernels;
  };
  const auto listed = [](const std::set<std::string>& rows) {
    return join({rows.begin(), rows.end()});
  };
  Kernels was = kernels_of(before);
  const Kernels now = kernels_of(after);
  Comparison result{"placement", name, Outcome::pass, "each call runs on the row that it did"};
  for (const CallProfile& call : after) {
    const auto old = was.extract({call.layer, call.op});
    if (!old || old.mapped() == now.at(old.key())) continue;
    const std::string move = fmt::format("layer {} ({}) moved from {} to {}", call.layer, call.op,
                                         listed(old.mapped()), listed(now.at(old.key())));
    if (result.outcome == Outcome::pass) {
      result = {"placement", name, Outcome::fail, move, {}, {}, {}, {}, call.layer, call.kernel};
    } else {
      result.details.push_back(move);
    }
  }
  return result;
}

}  // namespace lockstep::gate
