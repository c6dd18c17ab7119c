// The commands fuzz and replay.

#include "harness/fuzz/fuzz.hpp"

#include <nlohmann/json.hpp>

#include "engine/backends/backends.hpp"
#include "engine/base/text.hpp"
#include "harness/cli/check_output.hpp"
#include "harness/cli/shard_keys.hpp"
#include "harness/cli/worker_options.hpp"

namespace lockstep::cli {
namespace {

/// Which kernels run the calls, and how.
struct KernelOptions {
  CatalogOptions catalog;
  WorkerOptions workers;
  std::vector<std::string> backends;
  std::string kernel;

  void declare(Options& options) {
    options.texts("--backend", backends, "cpu, opencl, cuda or a plug-in's (default: all)");
    options.text("--kernel", kernel, "Only this row, such as cpu/im2col");
    catalog.plugins.declare(options);
    options.text("--cases", catalog.cases, "A folder of your own cases and known deviations");
    workers.declare(options);
  }

  WorkerPool start(Console& console) {
    catalog.plugins.load(console);
    if (backends.empty()) backends = backend_names();
    std::erase(backends, "ref");
    if (backends.empty()) fail<Unavailable>("ref is the judge, so there is nothing to check");
    return {backends, workers.pool(), check_sent_call};
  }

  std::string replay_command(const Console& console, const std::string& file,
                             const Result& result) const {
    return fmt::format("{} replay {}{}{}{}{}", shell_word(console.program), shell_word(file),
                       result.backend.empty() ? "" : " --backend " + result.backend,
                       result.kernel.empty() ? "" : " --kernel " + result.kernel, catalog.flags(),
                       workers.flags());
  }
};

struct FuzzCommand {
  KernelOptions kernels;
  FuzzPlan plan;
  std::vector<std::string> dtypes;
  std::optional<int> seed;
  std::optional<int> calls;
  std::optional<int> max_elements;
  std::string shard;
  std::string save = failures_folder;

  void complete_plan() {
    for (const std::string& op : plan.ops) find_op(op);
    for (const std::string& dtype : dtypes) plan.types.push_back(parse_precision(dtype).storage);
    plan.kernel = kernels.kernel;
    plan.seed = seed.value_or(0);
    if (calls) plan.calls = *calls;
    if (!calls && !plan.seconds) plan.seconds = 10;
    if (!shard.empty()) plan.shard = parse_shard(shard);
    plan.max_elements = max_elements.value_or(20'000);
  }

  void print_failures(const FuzzReport& report, const WorkerPool& pool, Console& console,
                      Json& document) {
    CheckReport failed;
    for (const FuzzFailure& failure : report.failures) failed.results.push_back(failure.result);
    const std::vector<std::string> files =
        save_calls(failed.results, save, kernels.catalog.plugins, console);
    failed.results.insert(failed.results.end(), pool.false_starts().begin(),
                          pool.false_starts().end());
    add_to_json(document, failed, pool.targets(), [](const Result&) { return ""; });
    name_crashes(failed.results, document);
    for (size_t i = 0; i < report.failures.size(); ++i) {
      const FuzzFailure& failure = report.failures[i];
      const Result& result = failed.results[i];
      const Call& call = result.call->call;
      std::vector<std::string> details = details_with_cause(result.judgement);
      if (!failure.recurs) details.emplace_back("it did not fail like this again: look for a race");
      if (call != failure.drawn) details.push_back("shrunk from " + to_string(failure.drawn));
      console.verdict("FAIL", fmt::format("{} on {}", to_string(call), result.kernel), details);
      document["results"][i].update(
          Json{{"call", to_string(call)},
               {"drawn", to_string(failure.drawn)},
               {"file", files[i]},
               {"rerun", kernels.replay_command(console, files[i], result)}});
    }
    for (const Result& result : pool.false_starts()) {
      console.verdict("FAIL", result.backend + " did not start", result.judgement.details);
    }
  }

  static void print_backends(FuzzReport report, const WorkerPool& pool, Console& console,
                             Json& document) {
    for (const Target& target : pool.targets()) {
      if (!target.backend) {
        console.line("  {:<7} skipped: {}", target.name, target.reason);
        continue;
      }
      const FuzzReport::Tally& tally = report.backends[target.name];
      console.line("  {:<7} {} calls, {} checks{}; at most {:.0f}% of a tolerance used",
                   target.name, tally.calls, tally.checks,
                   tally.known > 0 ? fmt::format(", {} known deviations", tally.known) : "",
                   100 * tally.used);
      document["backends"][target.name] = {{"calls", tally.calls},
                                           {"checks", tally.checks},
                                           {"known", tally.known},
                                           {"used", tally.used}};
    }
  }

  Exit run(Console& console, Json& document) {
    complete_plan();
    WorkerPool pool = kernels.start(console);
    const FuzzReport report =
        fuzz(kernels.catalog.load(console, plan.ops), plan, pool, progress_on(console));
    document.update(
        Json{{"seed", plan.seed}, {"calls", report.calls}, {"ops", report.calls_of_op}});
    add_shard_keys(document, plan.shard, kernels.catalog,
                   {{"seed", plan.seed},
                    {"ops", sorted_set(plan.ops)},
                    {"dtypes", sorted_set(dtypes)},
                    {"calls", plan.calls.value_or(0)},
                    {"seconds", plan.seconds.value_or(0)},
                    {"max_elements", plan.max_elements}},
                   {{"kernel", plan.kernel}, {"order_of_ops", plan.ops}});

    std::vector<std::string> idle;
    for (const auto& [op, count] : report.calls_of_op) {
      if (count == 0) idle.push_back(op);
    }
    const size_t failures = report.failures.size() + pool.false_starts().size();
    const bool checked = report.calls > 0 && (plan.ops.empty() || idle.empty());
    const std::string extent = fmt::format("{} calls of {} ops, from seed {}", report.calls,
                                           report.calls_of_op.size() - idle.size(), plan.seed);
    if (failures > 0) {
      console.verdict(
          "FAIL", fmt::format("{} row{} failed in {}", failures, failures > 1 ? "s" : "", extent));
    } else {
      console.verdict(checked ? "PASS" : "NONE", extent);
    }
    if (!idle.empty()) console.line("      no call ran of {}", join(idle));
    print_failures(report, pool, console, document);
    print_backends(report, pool, console, document);
    return failures > 0 ? Exit::mismatch : checked ? Exit::good : Exit::no_verdict;
  }
};

Action define_fuzz(Options& options) {
  auto command = std::make_shared<FuzzCommand>();
  options.texts("OP", command->plan.ops, "Only these ops (default: all)");
  options.number("--seed", command->seed, 0, "The same seed draws the same calls (default: 0)");
  options.real("--seconds", command->plan.seconds, 0.01, 1e7,
               "How long to search (default: 10, unless --calls is given)");
  options.number("--calls", command->calls, 1, "How many calls to check");
  options.number("--max-elements", command->max_elements, 1,
                 "In all of a call's tensors together (default: 20000)");
  options.texts("--dtype", command->dtypes, "Only calls in f32, f16 or bf16");
  options.text("--shard", command->shard, "Only part I of N equal parts, given as I/N");
  options.text("--save", command->save, "The folder for failing calls");
  command->kernels.declare(options);
  return action_of(command);
}

struct ReplayCommand {
  KernelOptions kernels;
  std::string file;

  Exit run(Console& console, Json& document) {
    const SavedCall saved = load_call(file);
    WorkerPool pool = kernels.start(console);
    validate({.kernel = kernels.kernel}, pool.targets());
    JobOutcome outcome = replay(pool, saved, kernels.kernel);
    require(outcome.error.empty(), "{}: {}", file, outcome.error);
    CheckReport report{.cases = 1, .results = pool.false_starts()};
    report.results.insert(report.results.end(), outcome.results.begin(), outcome.results.end());
    apply_known_deviations(kernels.catalog.load(console, {saved.call.op}).known, report.results);

    const Rerun rerun = [&](const Result& r) { return kernels.replay_command(console, file, r); };
    print_report(console, report, pool.targets(), rerun);
    console.line("  call    {}", to_string(saved.call));
    console.line("  saved   from {}, for {}", saved.kernel, saved.finding);
    document["call"] = to_string(saved.call);
    add_to_json(document, report, pool.targets(), rerun);
    name_crashes(report.results, document);

    // Other rows passing says nothing of the one that failed.
    const bool ran = std::ranges::any_of(report.results, [&](const Result& result) {
      return result.kernel == saved.kernel && result.judgement.status != Status::declined;
    });
    if (!ran) console.warning(fmt::format("{}, which it was saved for, did not run", saved.kernel));
    return Exit(report.verdict());
  }
};

Action define_replay(Options& options) {
  auto command = std::make_shared<ReplayCommand>();
  options.file("FILE", command->file, "A .call.h5 file that fuzz or check saved");
  command->kernels.declare(options);
  return action_of(command);
}

const Register<Command> fuzz_command(Command{
    "fuzz", "Search for a call that a kernel gets wrong, and shrink it",
    "lockstep fuzz conv2d conv2d_grad_input --seed 7 --seconds 60", define_fuzz});
const Register<Command> replay_command(Command{
    "replay", "Run a saved call again, on every kernel",
    "lockstep replay lockstep-failures/conv2d-1a2b3c4d.call.h5", define_replay});

}  // namespace
}  // namespace lockstep::cli
