#include "bisect/bisect.hpp"

#include <array>
#include <memory>
#include <nlohmann/json.hpp>

#include "engine/base/error.hpp"
#include "harness/cli/bisect_output.hpp"
#include "harness/cli/bisect_presets.hpp"

namespace lockstep::cli {
namespace {

bisect::Listener listener_for(Console& console) {
  const auto progress = [&](const bisect::Progress& now) {
    constexpr std::array purposes{"ends", "search", "confirm"};
    console.progress(fmt::format("run {} ({}): {} {}", now.run, purposes[size_t(now.purpose)],
                                 now.activity, now.commit),
                     now.suspects - now.suspects_left, now.suspects);
  };
  return {progress, [&](const std::string& note) { console.error(note); },
          [&](const std::string& warning) { console.warning(warning); }};
}

struct BisectCommand {
  bisect::Request request;
  BisectPreset preset;
  std::string repository = ".";
  std::string work;
  std::string worse;
  std::optional<int> timeout;
  std::optional<int> build_timeout;
  std::optional<int> max_runs;

  void complete_request() {
    require(!request.good.empty(), "--good is needed: a revision from before the regression");
    require(!request.bad.empty(), "--bad is needed: a revision that has the regression");
    request.repository = repository;
    if (preset.chosen()) preset.complete(request);
    require(!request.run.empty(), "--run is needed: the command that measures a commit");
    request.work = work;
    if (worse == "higher") request.worse = bisect::Worse::higher;
    if (worse == "lower") request.worse = bisect::Worse::lower;
    request.timeout = timeout;
    request.build_timeout = build_timeout;
    request.max_runs = max_runs.value_or(request.max_runs);
  }

  gate::Location locate(const bisect::Report& report, int culprit) const {
    if (request.launcher.empty()) return preset.locate(report, culprit);
    return {.details = {"to name the layer, bisect this commit on a node, without --launcher"}};
  }

  Exit run(Console& console, Json& document) {
    try {
      complete_request();
      const bisect::Report report = bisect::find_culprits(request, listener_for(console));
      Locations locations;
      for (const bisect::Culprit& culprit : report.findings.culprits) {
        if (preset.chosen()) locations[culprit.commit] = locate(report, culprit.commit);
      }
      print_report(report, locations, request.metric, console);
      document["metric"] = request.metric;
      describe_report(report, locations, document);
      const bool answered = report.findings.verdict != bisect::Verdict::inconclusive;
      return answered ? Exit::good : Exit::no_verdict;
    } catch (const InputError& error) {
      throw InputError(error.what());
    }
  }
};

Action define_bisect(Options& options) {
  auto command = std::make_shared<BisectCommand>();
  bisect::Request& request = command->request;
  options.text("--good", request.good, "A revision from before the regression");
  options.text("--bad", request.bad, "A revision that has it");
  options.text("--repo", command->repository, "The git repository");
  options.text("--build", request.build, "A shell command that builds a commit, in its checkout");
  options.text("--run", request.run, "A shell command that measures it; exit 125 skips the commit");
  options.text("--launcher", request.launcher,
               "Start each build and run through this, such as 'srun --gpus 1'");
  options.text("--metric", request.metric, "exit, time, regex:PATTERN or json:FILE#POINTER");
  command->preset.declare(options);
  options.text("--worse", command->worse, "Which way is worse (default: as the ends differ)",
               {"higher", "lower"});
  options.flag("--first-parent", request.first_parent, "Blame merges, and not commits within them");
  options.number("--timeout", command->timeout, 1,
                 "Seconds until a run has hung (default: 10 times the longest, at least 60)");
  options.number("--build-timeout", command->build_timeout, 1,
                 "The same for a build (default: 10 times the longest, at least 1800)");
  options.number("--max-runs", command->max_runs, 1,
                 fmt::format("Stop after so many runs (default: {})", request.max_runs));
  options.text("--work", command->work,
               "The folder for builds and journals (default: under ~/.cache/lockstep)");
  options.flag("--fresh", request.fresh, "Do not resume, and build everything again");
  return action_of(command);
}

const Register<Command> bisect_command(Command{
    "bisect", "Find the commit that made a noisy metric worse, in any git repository",
    "lockstep bisect --good v1.0 --bad HEAD --build make --run ./bench --metric time",
    define_bisect});

}  // namespace
}  // namespace lockstep::cli
