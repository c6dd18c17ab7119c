#include "harness/hunt/dumps.hpp"

#include "bisect/runner/builds.hpp"
#include "harness/gate/runs/dumps.hpp"

namespace lockstep::hunt {

bisect::Question agreement_with(const std::string& golden) {
  require(fs::exists(golden), "{}: there is no such golden; write it with `diff --accept`", golden);
  const auto answer = [golden](const bisect::Observation& run) -> bisect::Reading {
    if (!run.failure.empty()) return run.readings[0];
    const DumpVerdict found =
        gate::judge_dump([&] { return fs::path(golden); }, [&] { return gate::dump_of(run); });
    if (found.verdict == Verdict::pass) return {0};
    if (found.verdict == Verdict::fail) return {1, found.first + " diverges from the golden"};
    return {std::nullopt, found.lines.empty() ? "the dump has no verdict" : found.lines[0]};
  };
  return {"golden:" + fs::absolute(golden).string(), bisect::dump_seed, true, answer};
}

gate::Location locate_tensor(const bisect::Request& request, const bisect::Report& report,
                             int culprit, const std::string& golden) {
  const bisect::Subject subject(request.run, {}, request.dump, request.launcher);
  const auto dump_at = [&](int commit, const char* ending) -> gate::MakeDump {
    return [&, commit, ending] {
      const fs::path checkout = report.checkout(commit);
      return gate::dump_of(subject.run(
          {.folder = checkout,
           .seed = request.question ? request.question->seed : bisect::dump_seed,
           .logs = checkout,
           .keep_dump = bisect::beside(checkout, ending),
           .environment = {bisect::good_checkout_variable(report.checkout(report.range.good))},
           .time_limit = report.time_limit}));
    };
  };
  if (!golden.empty()) {
    return gate::locate_in_dumps([&] { return fs::path(golden); }, dump_at(culprit, ".dump"));
  }
  const int parent = report.range.history.parents(culprit)[0];
  // The parent may be a culprit too, whose own dump is still named in the report.
  return gate::locate_in_dumps(dump_at(parent, ".parent-dump"), dump_at(culprit, ".dump"),
                               dump_at(parent, ".repeated-dump"));
}

}  // namespace lockstep::hunt
