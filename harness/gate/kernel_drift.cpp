// Compares two runs of `check`, kernel by kernel.

#include <algorithm>
#include <cmath>

#include "engine/base/text.hpp"
#include "harness/gate/sections.hpp"

namespace lockstep::gate {
namespace {

using Names = std::vector<std::string>;

bool in_network(const Checked& check) { return check.case_id.starts_with("network/"); }

/// The results of each kernel, by case. A backend's networks count as one, whatever they run on.
using ByKernel = std::map<std::string, std::map<std::string, const Checked*>>;

ByKernel kernels_that_ran(const Checks& checks, bool networks) {
  ByKernel kernels;
  for (const Checked& check : checks.results) {
    if (!check.ran() || check.case_id == "coverage" || (in_network(check) && !networks)) continue;
    kernels[in_network(check) ? "networks on " + check.backend : kernel_name(check)]
           [check.case_id] = &check;
  }
  return kernels;
}

/// Another order of summation moves one case's error freely, but not the whole kernel's.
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
                    .state = drifted ? State::failed : State::passed,
                    .summary = fmt::format(
                        "uses {:.1f}% -> {:.1f}% of its tolerance on average, and at most "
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

}  // namespace

std::string kernel_name(const Checked& check) {
  return fmt::format("{} on {}", check.op, check.kernel.empty() ? check.backend : check.kernel);
}

std::string some_of(const Names& names) {
  constexpr size_t shown = 3;
  if (names.size() <= shown) return join(names);
  return fmt::format("{} and {} more", join({names.begin(), names.begin() + shown}),
                     names.size() - shown);
}

void add_coverage(const Checks& base, const Checks& head, Comparisons& all) {
  ByKernel now = kernels_that_ran(head, true);
  const size_t before = all.size();
  size_t count = 0;
  for (const auto& [name, cases] : kernels_that_ran(base, true)) {
    Names lost;
    Names excused;
    for (const auto& [id, check] : cases) {
      const auto found = now[name].find(id);
      if (found == now[name].end()) {
        lost.push_back(id);
      } else if (found->second->status == "known" && check->status == "pass") {
        excused.push_back(id);
      }
    }
    count += cases.size();
    if (!lost.empty()) {
      all.push_back({"coverage", name, State::failed, "no longer checked: " + some_of(lost)});
    }
    if (!excused.empty()) {
      all.push_back({"coverage", name, State::failed,
                     "passed, and is now excused as a known deviation: " + some_of(excused)});
    }
  }
  if (all.size() == before && count > 0) {
    all.push_back({"coverage", "checks", State::passed, fmt::format("all {} still run", count)});
  }
}

void add_error_drift(const Checks& base, const Checks& head, Comparisons& all) {
  ByKernel now = kernels_that_ran(head, false);
  for (const auto& [name, cases] : kernels_that_ran(base, false)) {
    // The 16-bit cases hide their errors under the rounding of their results.
    std::map<std::string, std::vector<std::pair<const Checked*, const Checked*>>> by_type;
    for (const auto& [id, before] : cases) {
      const auto after = now[name].find(id);
      if (after == now[name].end() || after->second->status != "pass") continue;
      const char* type = id.ends_with(".f16") ? " in f16" : id.ends_with(".bf16") ? " in bf16" : "";
      // Cases that are exact on both sides would only dilute the mean.
      if (before->status != "pass" || before->used + after->second->used == 0) continue;
      by_type[name + type].emplace_back(before, after->second);
    }
    for (const auto& [typed, pairs] : by_type) all.push_back(error_drift(typed, pairs));
  }
}

}  // namespace lockstep::gate
