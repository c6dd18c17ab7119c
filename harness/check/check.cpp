#include "harness/check/check.hpp"

#include <algorithm>
#include <array>
#include <optional>

#include "engine/core/text.hpp"
#include "harness/check/checkpoint_check.hpp"
#include "harness/check/coverage.hpp"
#include "harness/check/network_check.hpp"
#include "harness/check/network_golden.hpp"
#include "harness/check/op_golden.hpp"

namespace lockstep {
namespace {

enum class Way : uint8_t { isolated, free, unobserved, checkpoint };
constexpr std::array way_names{"isolated", "free", "unobserved", "checkpoint"};

std::string id_of(const NetworkCase& test, Way way) {
  return fmt::format("{}/{}", test.id, way_names[size_t(way)]);
}

bool selects(const Selection& selection, std::string_view id, std::string_view op, Suite suite,
             Precision precision) {
  return suite <= selection.suite && matches(id, selection.filters) &&
         (selection.precisions.empty() ||
          std::ranges::count(selection.precisions, precision) > 0) &&
         (selection.ops.empty() || std::ranges::count(selection.ops, op) > 0);
}

std::vector<Way> selected_ways(const Selection& selection, const NetworkCase& test) {
  std::vector<Way> ways{Way::isolated, Way::free, Way::unobserved};
  if (test.saves && selection.kernel.empty()) ways.push_back(Way::checkpoint);
  std::erase_if(ways, [&](Way way) {
    return !selects(selection, id_of(test, way), whole_network, test.suite, test.precision);
  });
  return ways;
}

bool is_reference(const Target& target) { return target.name == "ref"; }

class Checker {
 public:
  Checker(const Selection& selection, const std::vector<Target>& targets, const Progress& progress,
          CheckReport& report)
      : selection_(selection), targets_(targets), progress_(progress), report_(report) {}

  void check(const CaseFile& file) {
    golden_.reset();
    try {
      for (const OpCase& test : file.ops) {
        if (selects(selection_, test.id, test.call.op, test.suite, {test.call.storage})) {
          check_op(file, test);
        }
      }
      for (const NetworkCase& test : file.networks) check_network(file, test);
    } catch (const InputError& error) {
      report_.errors.emplace_back(error.what());
    }
  }

 private:
  const GoldenFile& golden_of(const CaseFile& file) {
    if (!golden_) golden_ = read_golden(file);
    return *golden_;
  }

  bool wants(const Target& target) const {
    return selection_.kernel.empty() || selection_.kernel.starts_with(target.name + "/");
  }

  void add(const std::string& id, std::string_view op, const Target& target, std::string kernel,
           Judgement judgement) {
    report_.results.push_back(
        {id, std::string(op), target.name, std::move(kernel), "", std::move(judgement)});
  }

  /// Notes the case for each absent backend, and returns the others, apart from the reference.
  std::vector<const Target*> begin_case(const std::string& id, std::string_view op) {
    progress_(id, done_++, report_.cases);
    std::vector<const Target*> present;
    for (const Target& target : targets_) {
      if (!wants(target) || is_reference(target)) continue;
      if (target.backend) {
        present.push_back(&target);
      } else {
        add(id, op, target, "", {.status = Status::unavailable});
      }
    }
    return present;
  }

  bool reference_selected() const {
    return std::ranges::any_of(targets_,
                               [&](const Target& t) { return is_reference(t) && wants(t); });
  }

  /// A reference that has left its golden is reported whichever backends were asked for.
  void add_reference(const std::string& id, std::string_view op, const CaseFile& file,
                     Judgement judgement) {
    if (judgement.failed()) {
      judgement.details.insert(judgement.details.begin(),
                               "the reference no longer agrees with " + file.golden.string());
    } else if (!reference_selected()) {
      return;
    }
    add(id, op, Target{.name = "ref"}, "ref/float64", std::move(judgement));
  }

  void check_op(const CaseFile& file, const OpCase& test) {
    const std::vector<const Target*> present = begin_case(test.id, test.call.op);
    Trial trial;
    if (test.pinned) {
      const GoldenFile& golden = golden_of(file);
      const Group& entry = golden.current(test.id, test.recipe);
      PinnedTrial pinned = golden.blame(test.id, [&] { return pinned_trial(test, entry); });
      add_reference(test.id, test.call.op, file, std::move(pinned.reference));
      trial = std::move(pinned.trial);
    } else if (!present.empty()) {
      trial = live_trial(test);
    }
    for (const Target* target : present) check_rows(*target, test, trial);
  }

  void check_rows(const Target& target, const OpCase& test, const Trial& trial) {
    Judgement refusals;
    refusals.fail(fmt::format("no row of {} accepts {}", target.name, to_string(test.call)));
    bool ran = false;
    for (const Kernel& kernel : target.backend->kernels()) {
      if (kernel.op != test.call.op) continue;
      if (!selection_.kernel.empty() && kernel.path != selection_.kernel) continue;
      Judgement judgement = check_call(*target.backend, kernel, trial, selection_.guard_zones);
      if (judgement.status == Status::declined) {
        refusals.fail(fmt::format("{}: {}", kernel.path, judgement.details[0]));
      } else {
        ran = true;
      }
      add(test.id, test.call.op, target, kernel.path, std::move(judgement));
    }
    if (!ran && selection_.kernel.empty()) add(test.id, test.call.op, target, "", refusals);
  }

  void check_network(const CaseFile& file, const NetworkCase& test) {
    const std::vector<Way> ways = selected_ways(selection_, test);
    if (ways.empty()) return;
    const GoldenFile& golden = golden_of(file);
    const Group& entry = golden.current(test.id, recipe_of(test));
    for (const Way way : ways) {
      const std::string id = id_of(test, way);
      const std::vector<const Target*> present = begin_case(id, whole_network);
      if (way == Way::checkpoint) {
        for (Result& result : check_checkpoints(test, targets_)) {
          result.case_id = id;
          result.op = whole_network;
          report_.results.push_back(std::move(result));
        }
        continue;
      }
      golden.blame(test.id, [&] {
        // The other ways would compare the reference with itself.
        if (way == Way::free && reference_selected()) {
          add_reference(id, whole_network, file, judge_reference(test, entry));
        }
        for (const Target* target : present) {
          check_way(id, way, *target, {*target->backend, test, entry, selection_.kernel});
        }
      });
    }
  }

  void check_way(const std::string& id, Way way, const Target& target, const NetworkTrial& trial) {
    std::vector<Result> calls;
    Judgement judgement = guarded([&]() -> Judgement {
      if (std::string objection = target.backend->objection_to(trial.test.precision);
          !objection.empty()) {
        return {.status = Status::declined, .details = {std::move(objection)}};
      }
      if (!exercises_preferred_row(trial)) {
        return {.status = Status::declined, .details = {"it accepts none of the network's calls"}};
      }
      if (way != Way::isolated) {
        return way == Way::free ? check_free(trial) : check_unobserved(trial);
      }
      calls = check_isolated(trial);
      return {};
    });
    for (Result& result : calls) {
      result.case_id = id;
      result.backend = target.name;
      report_.results.push_back(std::move(result));
    }
    if (!calls.empty()) return;
    add(id, whole_network, target, selection_.kernel.empty() ? "default" : selection_.kernel,
        std::move(judgement));
  }

  const Selection& selection_;
  const std::vector<Target>& targets_;
  const Progress& progress_;
  CheckReport& report_;
  std::optional<GoldenFile> golden_;  ///< Of the file in hand, once a case has needed it.
  int64_t done_ = 0;
};

void validate(const Selection& selection, const std::vector<Target>& targets) {
  std::vector<std::string> ops = op_names();
  ops.emplace_back(whole_network);
  for (const std::string& op : selection.ops) {
    if (std::ranges::count(ops, op) == 0) throw InputError(unknown_name("op", op, ops));
  }
  if (selection.kernel.empty()) return;
  std::vector<std::string> paths;
  for (const Target& target : targets) {
    if (!target.backend) {
      if (selection.kernel.starts_with(target.name + "/")) return;  // its rows are unknown
      continue;
    }
    for (const Kernel& kernel : target.backend->kernels()) {
      if (kernel.path == selection.kernel) return;
      if (std::ranges::count(paths, kernel.path) == 0) paths.push_back(kernel.path);
    }
  }
  throw InputError(unknown_name("kernel", selection.kernel, paths));
}

}  // namespace

int64_t CheckReport::count(Status status) const {
  return std::ranges::count(results, status, [](const Result& r) { return r.judgement.status; });
}

Verdict CheckReport::verdict() const {
  if (!errors.empty()) return Verdict::error;
  if (count(Status::fail) > 0) return Verdict::fail;
  return count(Status::pass) > 0 ? Verdict::pass : Verdict::inconclusive;
}

std::vector<std::string> selected_ids(const Catalog& catalog, const Selection& selection) {
  std::vector<std::string> ids;
  for (const CaseFile& file : catalog.files) {
    for (const OpCase& test : file.ops) {
      if (selects(selection, test.id, test.call.op, test.suite, {test.call.storage})) {
        ids.push_back(test.id);
      }
    }
    for (const NetworkCase& test : file.networks) {
      for (const Way way : selected_ways(selection, test)) ids.push_back(id_of(test, way));
    }
  }
  return ids;
}

CheckReport run_check(const Catalog& catalog, const Selection& selection,
                      const std::vector<Target>& targets, const Progress& progress) {
  validate(selection, targets);
  CheckReport report{.cases = std::ssize(selected_ids(catalog, selection))};
  Checker checker(selection, targets, progress, report);
  for (const CaseFile& file : catalog.files) checker.check(file);
  for (Result& gap : coverage_gaps(catalog, selection, targets, report)) {
    report.results.push_back(std::move(gap));
  }
  report.warnings = apply_known_deviations(catalog.known, report.results);
  return report;
}

}  // namespace lockstep
