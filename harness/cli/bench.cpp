#include <algorithm>
#include <nlohmann/json.hpp>

#include "engine/backends/backends.hpp"
#include "engine/base/text.hpp"
#include "harness/bench/stopwatch.hpp"
#include "harness/bench/timer.hpp"
#include "harness/cli/catalog_options.hpp"
#include "harness/cli/plan_file.hpp"
#include "harness/run/targets.hpp"

namespace lockstep::cli {
namespace {

Json to_json(const std::vector<CallProfile>& calls, bool measured) {
  Json list = Json::array();
  for (const CallProfile& call : calls) {
    list.push_back({{"layer", call.layer}, {"op", call.op}, {"kernel", call.kernel}});
    if (!measured) continue;
    list.back().update(
        {{"seconds", call.seconds}, {"norm", call.norm}, {"signed_sum", call.signed_sum}});
  }
  return list;
}

struct BenchCommand {
  CatalogOptions catalog_options;
  std::vector<std::string> backends;
  std::string dtype = "f32";
  std::string plan_file;
  std::optional<int> batch;
  std::optional<int> repetitions;
  std::optional<double> seconds;
  bool layers = false;
  bool unverified = false;
  bool list = false;

  /// Reading every op's cases would take longer than timing a step.
  Catalog load(Console& console) const {
    const std::vector<std::string>& filters = catalog_options.filters;
    const auto is_step = [](const std::string& filter) { return filter.starts_with("train_step"); };
    const bool steps_only = !filters.empty() && std::ranges::all_of(filters, is_step);
    if (steps_only) return catalog_options.load(console, {"network"});
    return catalog_options.load(console);
  }

  std::vector<Subject> select(const Catalog& catalog, const std::vector<Target>& targets) const {
    const Precision precision = parse_precision(dtype);
    std::vector<Subject> subjects;
    for (const Target& target : targets) {
      if (!target.backend) fail<Unavailable>("{} cannot run: {}", target.name, target.reason);
      require_precision(*target.backend, dtype, precision);
      std::ranges::move(kernel_subjects(catalog, *target.backend, precision),
                        std::back_inserter(subjects));
      for (const CaseFile& file : catalog.files) {
        if (file.networks.empty()) continue;
        subjects.push_back(step_subject(file, *target.backend, precision, batch));
      }
    }
    const std::vector<std::string> names = names_of(subjects);
    for (const std::string& filter : catalog_options.filters) {
      if (std::ranges::none_of(names, [&](const auto& name) { return matches(name, {filter}); })) {
        throw Unavailable(unmatched_filter(filter, names, "benchmark", "bench"));
      }
    }
    std::erase_if(subjects, [&](const Subject& subject) {
      return !matches(subject.name, catalog_options.filters);
    });
    return subjects;
  }

  static Json describe_networks(const Catalog& catalog) {
    Json networks = Json::array();
    for (const CaseFile& file : catalog.files) {
      if (file.networks.empty()) continue;
      const Network& network = *file.networks[0].network;
      networks.push_back(
          {{"name", network.name},
           {"file", std::filesystem::absolute(file.source).string()},
           {"batch", network.batch},
           {"flops", work_of(build_model(network, {.batch = network.batch}).graph).flops}});
    }
    return networks;
  }

  /// Returns how its check went.
  Status measure(const Subject& subject, Timer& timer, Console& console, Json& calls) const {
    std::unique_ptr<Workload> workload;
    try {
      workload = subject.prepare();
    } catch (const Unavailable& reason) {
      console.line("{:<48} declined: {}", subject.name, reason.what());
      return Status::declined;
    }
    if (!plan_file.empty() && workload->executor()) {
      follow_plan(plan_file, *subject.backend, *workload->executor(), console);
    }
    const Judgement judgement =
        guarded([&] { return unverified ? Judgement{} : workload->verify(); });
    if (judgement.failed()) {
      console.verdict("FAIL", subject.name + " gives wrong results, so it gets no time",
                      judgement.details);
      timer.refuse(subject.name, "wrong results: " + join(judgement.details, "; "));
      return Status::fail;
    }
    const std::vector<CallProfile> profile = workload->calls(layers);
    if (!profile.empty()) calls[subject.name] = to_json(profile, layers);
    const double time = timer.time(subject.name, *subject.backend, *workload);
    console.line("{:<48} {:>11} {:8.2f} GFLOP/s {:7.2f} GB/s  {}", subject.name,
                 duration_text(time), 1e-9 * workload->work.flops / time,
                 1e-9 * workload->work.bytes / time, workload->label);
    for (const CallProfile& call : layers ? profile : std::vector<CallProfile>()) {
      console.line("  {:<46} {:>11}  {}", fmt::format("{} ({})", call.layer, call.op),
                   duration_text(call.seconds), call.kernel);
    }
    return Status::pass;
  }

  Exit run(Console& console, Json& document) {
    const Catalog catalog = load(console);
    const bool plugged = !catalog_options.plugins.libraries.empty();
    if (backends.empty()) backends = plugged ? backend_names() : timed_backend_names();
    const std::vector<Target> targets = open_targets(backends);
    const std::vector<Subject> subjects = select(catalog, targets);
    for (const Target& target : targets) {
      document["environment"]["backends"][target.name] = target.backend->describe();
    }
    const char* waiting = std::getenv("OMP_WAIT_POLICY");
    document["environment"]["wait_policy"] = waiting ? waiting : "";

    TimerSettings settings;
    Timer timer({repetitions.value_or(settings.repetitions), seconds.value_or(settings.seconds)});
    std::vector<Status> statuses;
    Json calls = Json::object();
    for (const Subject& subject : subjects) {
      if (list) {
        console.line("{}", subject.name);
        continue;
      }
      console.progress(subject.name, std::ssize(statuses), std::ssize(subjects));
      statuses.push_back(measure(subject, timer, console, calls));
    }
    document.update(Json::parse(timer.json()));
    document.update({{"dtype", dtype}, {"calls", std::move(calls)}});
    if (list) {
      document.update({{"names", names_of(subjects)}, {"networks", describe_networks(catalog)}});
      return Exit::good;
    }
    if (std::ranges::count(statuses, Status::fail) > 0) return Exit::mismatch;
    if (std::ranges::count(statuses, Status::pass) == 0) throw Unavailable(all_declined);
    return Exit::good;
  }
};

Action define_bench(Options& options) {
  auto command = std::make_shared<BenchCommand>();
  command->catalog_options.declare(options);
  options.texts("--backend", command->backends, "Default: cpu, and those that have a GPU");
  options.text("--dtype", command->dtype, "The type of the tensors",
               {"f32", "f16", "bf16", "tf32"});
  options.number("--repetitions", command->repetitions, 1, "How often each is timed (default: 5)");
  options.real("--seconds", command->seconds, 0, 3600,
               "The least time of a repetition (default: 0.05)");
  options.number("--batch", command->batch, 1, "The steps' batch size (default: each network's)");
  options.file("--plan", command->plan_file, plan_help);
  options.flag("--layers", command->layers, "Also time each call of a training step");
  options.flag("--no-verify", command->unverified, "Do not check the results first");
  options.flag("--list", command->list, "Print the names and time nothing");
  return action_of(command);
}

const Register<Command> bench_command(Command{
    "bench", "Time each kernel and each network's training step",
    "lockstep bench train_step/lenet --backend cpu --layers", define_bench});

}  // namespace
}  // namespace lockstep::cli
