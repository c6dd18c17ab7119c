#include "harness/gate/gate.hpp"

#include <nlohmann/json.hpp>

#include "engine/base/error.hpp"
#include "engine/base/file.hpp"
#include "engine/base/text.hpp"
#include "engine/core/machine.hpp"
#include "harness/cli/catalog_options.hpp"
#include "harness/cli/gate_output.hpp"
#include "harness/cli/shard_keys.hpp"
#include "harness/cli/worker_options.hpp"
#include "harness/gate/baseline.hpp"
#include "harness/gate/revisions.hpp"
#include "harness/gate/share.hpp"
#include "harness/results/build_info.hpp"

namespace lockstep::cli {
namespace {

namespace fs = std::filesystem;

const std::vector<std::string> all_sections{"error", "accuracy", "speed", "busy"};

/// The first of `names` that is not among `others`, or "".
std::string first_missing(const std::vector<std::string>& names,
                          const std::vector<std::string>& others) {
  for (const std::string& name : names) {
    if (std::ranges::count(others, name) == 0) return name;
  }
  return "";
}

struct GateCommand {
  CatalogOptions catalog_options;
  gate::Settings settings;
  std::string baseline;
  std::string current;
  std::string base;
  std::string head;
  std::string repository = ".";
  std::string build;
  std::string bench;
  std::string work;
  std::string shard;
  gate::Share share;
  std::optional<double> min_slowdown;
  std::optional<double> min_accuracy_drop;
  std::optional<int> seeds;
  std::optional<int> rounds;
  std::optional<int> timeout;
  bool accept = false;
  std::string activity;
  /// What the shards of a gate against a revision must share.
  Json built = Json::object();

  void validate() const {
    require(baseline.empty() != base.empty(), "give either --baseline FILE or --base REV");
    require(!baseline.empty() || (!accept && current.empty()),
            "--accept and --current go with --baseline FILE");
    require(!base.empty() || (head.empty() && build.empty()), "--head and --build go with --base");
    require(current.empty() || (bench.empty() && !accept),
            "--current goes with neither --bench nor --accept");
    require(shard.empty() || (!accept && current.empty() && bench.empty()),
            "--shard goes with none of --accept, --current and --bench");
    for (const std::string& section : settings.scope.sections) {
      if (std::ranges::count(all_sections, section) == 0) {
        throw InputError(unknown_name("value of --only", section, all_sections));
      }
    }
  }

  /// A gate may ask for less than the baseline holds, and a new baseline for more.
  void require_same_scope(const gate::Scope& stored) const {
    const gate::Scope& scope = settings.scope;
    if (!accept) {
      std::string lacking = first_missing(scope.sections, stored.sections);
      if (lacking.empty() && !stored.backends.empty()) {
        lacking = first_missing(scope.backends, stored.backends);
      }
      require(lacking.empty(), "{}: it holds nothing of {}", baseline, lacking);
      return;
    }
    const auto rank = [](const std::string& suite) {
      return std::ranges::find(suite_names(), suite);
    };
    const bool narrows = !first_missing(stored.sections, scope.sections).empty() ||
                         !first_missing(stored.backends, scope.backends).empty() ||
                         !first_missing(stored.filters, scope.filters).empty() ||
                         (stored.filters.empty() && !scope.filters.empty()) ||
                         rank(scope.suite) < rank(stored.suite);
    require(!narrows,
            "{}: it holds more than these options select, which would be lost; leave them out, or "
            "delete it first",
            baseline);
  }

  /// What was not asked for is as in the baseline, and otherwise the default.
  void complete_settings(const gate::Scope& stored, Console& console) {
    gate::Scope& scope = settings.scope;
    const auto fill = [](auto& given, const auto& fallback) {
      if (given.empty()) given = fallback;
    };
    scope.filters = catalog_options.filters;
    fill(scope.filters, stored.filters);
    const bool only_times = !bench.empty() || !current.empty();
    fill(scope.sections, only_times ? std::vector<std::string>{"speed"} : stored.sections);
    fill(scope.sections, all_sections);
    require(!only_times || scope.sections == std::vector<std::string>{"speed"},
            "--bench and --current give only times");
    fill(scope.backends, stored.backends);
    const bool plugged = !catalog_options.plugins.libraries.empty();
    if (scope.backends.empty() && !only_times && !plugged) scope.backends = timed_backend_names();
    fill(scope.suite, stored.suite);
    fill(scope.suite, "quick");
    if (!scope.data.empty()) scope.data = fs::absolute(scope.data);
    fill(scope.data, stored.data);
    require(scope.data.empty() || fs::exists(scope.data), "{}: there is no such data; give --data",
            scope.data);
    if (!stored.sections.empty()) require_same_scope(stored);
    settings.min_slowdown = min_slowdown.value_or(settings.min_slowdown);
    settings.min_accuracy_drop = min_accuracy_drop.value_or(settings.min_accuracy_drop);
    settings.seeds = seeds.value_or(settings.seeds);
    settings.most_rounds = rounds.value_or(settings.most_rounds);
    settings.threads = thread_count();
    settings.on_activity = [this, &console](const std::string& now) {
      console.activity(activity = now);
    };
  }

  gate::Program own_program(Console& console) const {
    gate::Program program{.executable = gate::own_executable(),
                          .cases = catalog_options.cases,
                          .golden = catalog_options.golden,
                          .plugins = catalog_options.plugins.libraries,
                          .bench_command = bench,
                          .on_wait = [this, &console] { console.activity(activity); }};
    if (timeout) program.time_limit = *timeout;
    return program;
  }

  /// A stored baseline is compared with the program as it was last built.
  static void warn_if_stale(Console& console) {
    if (!gate::is_lockstep_checkout(".")) return;
    const auto checked_out = bisect::Git{"."}.attempt({"rev-parse", "HEAD"});
    if (!checked_out || build_commit().starts_with(*checked_out)) return;
    console.warning(fmt::format("this program was built from {:.10}, but {:.10} is checked out",
                                build_commit(), *checked_out));
  }

  Exit accept_baseline(Console& console, Json& document) {
    require_writable(baseline);
    const bool renews = gate::is_baseline(baseline);
    require(renews || !fs::exists(baseline) || fs::is_empty(baseline),
            "{}: it is not a baseline, so it is not replaced", baseline);
    complete_settings(renews ? gate::read_record(baseline).scope : gate::Scope{}, console);
    gate::Side side{.program = own_program(console)};
    const gate::Comparisons failures = gate::measure(side, settings);
    const gate::Record& record = side.record;
    document["changes"] = Json::array();
    if (!failures.empty()) {
      console.error(baseline + " is not written, since a baseline must pass");
      return report_gate({}, record, failures, console, document);
    }
    gate::write_baseline(baseline, record);
    console.verdict("PASS", fmt::format("{} now holds {} checks, {} trainings and {} timings",
                                        baseline, record.checks.results.size(),
                                        record.trainings.size(), record.timings.size()));
    return Exit::good;
  }

  Exit against_baseline(Console& console, Json& document) {
    gate::Side before{gate::read_record(baseline)};
    complete_settings(before.record.scope, console);
    gate::Side after;
    if (current.empty()) {
      after.program = own_program(console);
    } else {
      after.record = gate::read_record(current);
    }
    const gate::Comparisons comparisons = gate::compare(before, after, settings, share);
    const Exit exit = report_gate(before.record, after.record, comparisons, console, document);
    if (exit == Exit::mismatch && gate::is_baseline(baseline) && current.empty()) {
      console.line("if that is intended: {} gate --baseline {} --accept{}{}",
                   shell_word(console.program), shell_word(baseline), catalog_options.flags(),
                   bench.empty() ? "" : " --bench " + shell_word(bench));
    }
    return exit;
  }

  void note_what_is_built(const gate::Revisions& revisions) {
    built = {{"base", revisions.identity_of(base, "base")},
             {"head", revisions.identity_of(head, "head")},
             {"build", build},
             {"built_plugins", Json::array()}};
    // Those of the repository are known by their names, and the others by their bytes.
    std::erase_if(catalog_options.plugins.libraries, [&](const std::string& library) {
      const fs::path path = revisions.in_tree(library, "");
      if (path.is_relative()) built["built_plugins"].push_back(path.string());
      return path.is_relative();
    });
  }

  Exit against_revision(Console& console, Json& document) {
    complete_settings({}, console);
    const gate::Revisions revisions(repository, work, build, settings, own_program(console));
    note_what_is_built(revisions);
    gate::Side before{.program = revisions.program_of(base, "base")};
    gate::Side after;
    try {
      // Shards must all build the same files, and their own results and logs lie untracked.
      after.program = revisions.program_of(
          head, "head",
          share.count > 1 ? bisect::Untracked::left_out : bisect::Untracked::included);
    } catch (const gate::RunFailure& failure) {
      return report_gate({}, {}, {{"build", "this revision", gate::Outcome::fail, failure.what()}},
                         console, document);
    }
    const gate::Comparisons comparisons = gate::compare(before, after, settings, share);
    return report_gate(before.record, after.record, comparisons, console, document);
  }

  Json selection() const {
    const gate::Scope& scope = settings.scope;
    Json json{{"filters", sorted_set(scope.filters)},
              {"sections", sorted_set(scope.sections)},
              {"suite", scope.suite},
              {"seeds", settings.seeds},
              {"min_accuracy_drop", settings.min_accuracy_drop},
              {"min_slowdown", settings.min_slowdown}};
    json.update(built);
    return json;
  }

  Exit judge(Console& console, Json& document) {
    const Shard part = shard.empty() ? Shard{} : parse_shard(shard);
    share = {part.index, part.count};
    const Exit exit =
        base.empty() ? against_baseline(console, document) : against_revision(console, document);
    Json setup{{"threads", settings.threads}, {"data", settings.scope.data}};
    if (part.count > 1) {
      if (base.empty()) setup["baseline"] = digest(read_file(baseline));
      setup["plan"] = digest(share.plan);
      document["shard"] = {{"alarm", share.alarm}, {"trainings", Json::object()}};
    }
    for (const auto& [name, dealt] : share.trainings) {
      document["shard"]["trainings"][name] = {
          {"seeds", dealt.own}, {"of", dealt.of}, {"epochs", dealt.epochs}};
    }
    add_shard_keys(document, part, catalog_options, selection(), std::move(setup));
    return exit;
  }

  Exit run(Console& console, Json& document) {
    validate();
    document["changes"] = Json::array();
    try {
      if (base.empty() && current.empty() && bench.empty()) warn_if_stale(console);
      return accept ? accept_baseline(console, document) : judge(console, document);
    } catch (const InputError& error) {
      throw InputError(error.what());
    } catch (const gate::RunFailure& failure) {
      fail<Unavailable>("{} cannot be measured: {}", base.empty() ? "this revision" : "the base",
                        failure.what());
    }
  }
};

Action define_gate(Options& options) {
  auto command = std::make_shared<GateCommand>();
  gate::Scope& scope = command->settings.scope;
  command->catalog_options.declare(options);
  options.file("--baseline", command->baseline, "A stored baseline, or Google Benchmark's JSON");
  options.flag("--accept", command->accept, "Measure this revision, and make it the baseline");
  options.file("--current", command->current, "Google Benchmark's JSON, to judge by the baseline");
  options.text("--base", command->base, "A git revision, to build and run in turns with this one");
  options.text("--head", command->head, "The revision to judge (default: the working tree)");
  options.text("--repo", command->repository, "The git repository");
  options.text("--build", command->build, "A shell command that builds a revision");
  options.text("--bench", command->bench, "A shell command that runs your own Google Benchmarks");
  options.text("--work", command->work, "The folder for builds (default: under ~/.cache/lockstep)");
  options.text("--shard", command->shard, "Only part I of N of the work, given as I/N; see merge");
  options.texts("--only", scope.sections, "error, accuracy, speed or busy (default: all)");
  options.texts("--backend", scope.backends, "Default: cpu, and those that have a GPU");
  options.text("--suite", scope.suite, "The cases to check (default: quick)", suite_names());
  options.text("--data", scope.data, "What the selected networks train on (default: their own)");
  options.real("--min-slowdown", command->min_slowdown, 0.001, 100,
               "The least that fails, as a share (default: 0.05)");
  options.real("--min-accuracy-drop", command->min_accuracy_drop, 1e-4, 1,
               "The least that fails (default: 0.01)");
  options.number("--seeds", command->seeds, 2, "Trainings a side (default: 6, and 20 if in doubt)");
  options.number("--rounds", command->rounds, 2, "The most timed runs a side (default: 60)");
  options.number("--timeout", command->timeout, 1, "Seconds until a run has hung (default: 1800)");
  options.flag("--any-host", command->settings.any_host,
               "Compare times from machines that differ only in name");
  return action_of(command);
}

const Register<Command> gate_command(Command{
    "gate", "Fail if accuracy, error or speed has drifted from a baseline or another revision",
    "lockstep gate --base origin/main --junit gate.xml", define_gate, true});

}  // namespace
}  // namespace lockstep::cli
