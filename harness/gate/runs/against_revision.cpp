// Both sides are built in checkouts of their own, and run in turns.

#include "bisect/runner/build_identity.hpp"
#include "bisect/runner/builds.hpp"
#include "engine/base/text.hpp"
#include "harness/gate/runs/conclusion.hpp"

namespace lockstep::gate {
namespace {

/// Otherwise both sides would run one program, such as an installed package, and always agree.
std::optional<std::string> shared_program(const SideRunner& base, const SideRunner& head,
                                          const std::string& command) {
  const auto& before = base.files_opened();
  const auto& after = head.files_opened();
  if (before && after) return bisect::wrong_program(*before, *after, command);
  if (head.needs_no_checkout()) return "the run succeeds in an empty folder too";
  return std::nullopt;
}

class RevisionGate {
 public:
  explicit RevisionGate(const RunRequest& request)
      : request_(request),
        repository_(request.repository),
        report_{repository_.resolve(request.base, "base"),
                repository_.resolve(request.head.empty() ? "HEAD" : request.head, "head")},
        builds_(repository_, request.work, request.build, report_.base_commit),
        environment_{bisect::good_checkout_variable(builds_.checkouts() / report_.base_commit)} {}

  RunReport run() {
    RunJournal journal(request_, builds_.folder(), code());
    if (request_.fresh) builds_.discard();
    const bisect::Build old = builds_.of_commit(report_.base_commit, building("the base"));
    if (!old.problem.empty()) fail<Unavailable>("the base cannot be measured: {}", old.problem);
    const bisect::Build built =
        request_.head.empty()
            ? builds_.of_working_tree(building("the working tree"), bisect::Untracked::included)
            : builds_.of_commit(report_.head_commit, building("the head"));
    if (!built.problem.empty()) {
      report_.comparisons = {{"build", "this revision", State::failed, built.problem}};
      return report_;
    }
    SideRunner base(request_, journal, "base", old.tree);
    SideRunner head(request_, journal, "head", built.tree);
    for (SideRunner* side : {&base, &head}) {
      side->environment = environment_;
      side->working_tree = repository_.top();
    }
    compare(base, head, journal);
    conclude(
        request_, head, [&] { return base.dump(); }, [&] { return base.repeat_dump(); },
        repository_.top(), report_);
    close_journal(journal, report_);
    return report_;
  }

 private:
  Process building(const char* side) const {
    return {.environment = environment_,
            .on_wait = [this, side] { request_.on_activity(fmt::format("building {}", side)); }};
  }

  Json code() const {
    return {report_.base_commit, report_.head_commit, builds_.checkouts().filename(),
            request_.head.empty()
                ? state_of_code(repository_.top(), builds_.folder(), request_.command)
                : digest(bisect::build_identity(request_.command, ""))};
  }

  void compare(SideRunner& base, SideRunner& head, RunJournal& journal) {
    bool is_checked = false;
    const auto checked = [&](SideRunner& side) {
      return [&](int seed) {
        SeedRun run = side.run(seed);
        // A run that failed early may not have come to its own files.
        if (is_checked || !base.has_run() || !head.has_run() ||
            std::ranges::any_of(run.readings, is_lost)) {
          return run;
        }
        is_checked = true;
        if (const auto shared = shared_program(base, head, request_.command)) {
          journal.finish();
          fail<Unavailable>(
              "--run: {}, so both sides would run the same program; use relative "
              "paths, and import from the checkout",
              *shared);
        }
        return run;
      };
    };
    report_.seeds = compare_seeds(
        {request_.goals, request_.seeds.value_or(default_most_seeds), request_.deterministic},
        checked(base), checked(head));
    for (const MetricVerdict& each : report_.seeds.verdicts) {
      report_.comparisons.push_back(each.comparison);
    }
  }

  const RunRequest& request_;
  bisect::Repository repository_;
  RunReport report_;
  bisect::Builds builds_;
  std::vector<std::string> environment_;
};

}  // namespace

RunReport gate_revisions(const RunRequest& request) { return RevisionGate(request).run(); }

}  // namespace lockstep::gate
