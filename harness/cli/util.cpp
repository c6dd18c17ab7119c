#include <algorithm>
#include <nlohmann/json.hpp>

#include "engine/base/file.hpp"
#include "engine/train/trainer.hpp"
#include "harness/bench/stopwatch.hpp"
#include "harness/bench/utilisation.hpp"
#include "harness/cases/catalog.hpp"
#include "harness/cli/command.hpp"
#include "harness/cli/plan_file.hpp"
#include "harness/run/targets.hpp"

namespace lockstep::cli {
namespace {

double rate_of(const DeviceUse& use) {
  return use.busy_seconds > 0 ? use.flops / use.busy_seconds : 0;
}

/// In the order of their first calls.
std::vector<DeviceUse> by_layer(const std::vector<DeviceUse>& calls) {
  std::vector<DeviceUse> layers;
  for (const DeviceUse& call : calls) {
    auto layer = std::ranges::find(layers, call.layer, &DeviceUse::layer);
    if (layer == layers.end()) layer = layers.insert(layer, {call.layer});
    for (const auto figure : {&DeviceUse::flops, &DeviceUse::busy_seconds, &DeviceUse::launches,
                              &DeviceUse::bytes_in, &DeviceUse::bytes_out, &DeviceUse::waits}) {
      (*layer).*figure += call.*figure;
    }
  }
  return layers;
}

Json to_json(const DeviceUse& use) {
  return {{"busy_seconds", use.busy_seconds},   {"flops_per_second", rate_of(use)},
          {"launches", use.launches},           {"bytes_to_device", use.bytes_in},
          {"bytes_from_device", use.bytes_out}, {"synchronisations", use.waits}};
}

/// Chrome's trace event format, which Perfetto reads.
Json trace_of(const Utilisation& use) {
  constexpr std::array tracks{"host", "device kernels", "device copies"};
  const Timeline& timeline = use.timeline;
  Json events = Json::array();
  for (size_t track = 0; track < tracks.size(); ++track) {
    events.push_back({{"ph", "M"},
                      {"pid", 1},
                      {"tid", track + 1},
                      {"name", "thread_name"},
                      {"args", {{"name", tracks[track]}}}});
  }
  const auto add = [&](int track, const std::string& name, double start, double end, Json args) {
    events.push_back({{"ph", "X"},
                      {"pid", 1},
                      {"tid", track},
                      {"name", name},
                      {"ts", 1e6 * std::max(0.0, start - timeline.start)},
                      {"dur", 1e6 * (end - start)},
                      {"args", std::move(args)}});
  };
  const auto name_of = [&](const HostSpan* span) -> std::string {
    if (span && span->node >= 0) {
      return fmt::format("{} ({})", use.calls[span->node].layer, use.calls[span->node].op);
    }
    return span && span->kind == HostSpan::Kind::fetch ? "fetch a batch" : "send a batch";
  };
  for (const HostSpan& span : timeline.host) {
    add(1, name_of(&span), span.start, span.end, Json::object());
  }
  for (const Activity& activity : timeline.device) {
    if (activity.kind == Activity::Kind::wait) continue;
    add(activity.kind == Activity::Kind::kernel ? 2 : 3, name_of(timeline.span_at(activity.issued)),
        activity.start, activity.end, {{"function", activity.name}, {"bytes", activity.bytes}});
  }
  return {{"traceEvents", std::move(events)}};
}

void print(const Utilisation& use, Console& console) {
  console.line("  {:<24} {:>11} {:>9} {:>8} {:>10} {:>10} {:>5}", "in each step", "busy", "GFLOP/s",
               "launches", "bytes in", "bytes out", "waits");
  std::vector<DeviceUse> rows = by_layer(use.calls);
  rows.push_back(use.total);
  rows.back().layer = "all, with the batch";
  for (const DeviceUse& row : rows) {
    console.line("  {:<24} {:>11} {:9.2f} {:8.0f} {:10.0f} {:10.0f} {:5.0f}", row.layer,
                 duration_text(row.busy_seconds), 1e-9 * rate_of(row), row.launches, row.bytes_in,
                 row.bytes_out, row.waits);
  }
  console.line(
      "  idle: {:.1f}% for ops on the host, {:.1f}% for copies, {:.1f}% for data and "
      "{:.1f}% for launches{}",
      100 * use.idle[0], 100 * use.idle[1], 100 * use.idle[2], 100 * use.idle[3],
      use.recorded ? "; a step is one launch of a graph" : "");
}

void describe(const Utilisation& use, const std::vector<IdleFinding>& findings, Json& document) {
  document.update(to_json(use.total));
  document.update(
      {{"busy", use.busy},
       {"cause", findings.empty() ? Json() : Json(idle_cause_names[size_t(findings[0].cause)])},
       {"host_ops", Json::array()},
       {"bytes_copied", use.total.bytes_in + use.total.bytes_out},
       {"steps", use.steps},
       {"step_seconds", use.step_seconds},
       {"recorded", use.recorded},
       {"findings", Json::array()}});
  for (size_t i = 0; i < use.idle.size(); ++i) document["idle"][idle_cause_names[i]] = use.idle[i];
  for (const auto& [cause, text, advice, call] : findings) {
    Json finding{{"cause", idle_cause_names[size_t(cause)]}, {"text", text}};
    if (call) finding.update({{"layer", call->layer}, {"op", call->op}, {"kernel", call->kernel}});
    if (cause == IdleCause::host_fallback && call) document["host_ops"].push_back(finding);
    document["findings"].push_back(std::move(finding));
  }
  for (const DeviceUse& layer : by_layer(use.calls)) {
    document["layers"].push_back({{"layer", layer.layer}});
    document["layers"].back().update(to_json(layer));
  }
}

struct UtilCommand {
  std::string network_name;
  std::string backend_name;
  std::string data_path;
  std::string dtype;
  std::string trace_file;
  std::string plan_file;
  std::optional<double> min_busy;
  std::optional<int> steps;

  std::unique_ptr<Backend> open() const {
    if (!backend_name.empty()) return require_backend(backend_name);
    std::string reasons;
    for (const char* name : {"cuda", "opencl"}) {
      Target target = std::move(open_targets({name})[0]);
      if (target.backend) {
        std::map<std::string, std::string> device = target.backend->describe();
        if (device["kind"] == "GPU") return std::move(target.backend);
        // A machine whose GPU has dropped out must not pass on its processor.
        target.reason = fmt::format("{} is not a GPU, so it is watched only with --backend {}",
                                    device["device"], name);
      }
      reasons += fmt::format("; {}: {}", name, target.reason);
    }
    fail<Unavailable>("there is no GPU to watch{}", reasons);
  }

  Exit run(Console& console, Json& document) const {
    const Network network = load_network(network_file(network_name));
    if (!trace_file.empty()) require_writable(trace_file);
    const std::unique_ptr<Backend> backend = open();
    std::map<std::string, std::string> device = backend->describe();
    document["environment"]["backends"][backend->name()] = device;
    document.update({{"network", network.name}, {"backend", backend->name()}});
    Dataset data = load_dataset(network, {.path = data_path});
    Trainer trainer(*backend, network, data, 0,
                    require_precision(*backend, dtype, {backend->real_type()}));
    if (!plan_file.empty()) follow_plan(plan_file, *backend, trainer.executor(), console);
    trainer.begin_epoch();
    const bool is_gpu = device["kind"] == "GPU";
    const Utilisation use = measure_utilisation(
        {*backend, trainer.executor().graph(), trainer.executor(),
         [&](int64_t step) { trainer.fetch_batch(step % trainer.steps_per_epoch()); },
         [&] { trainer.send_batch(); }},
        steps.value_or(is_gpu ? 50 : 5));

    const double least = min_busy.value_or(0.5);
    const std::vector<IdleFinding> findings = find_idleness(use, least);
    std::vector<std::string> details;
    details.reserve(findings.size() + 1);
    for (const IdleFinding& finding : findings) {
      details.push_back(
          fmt::format("{}: {}", idle_cause_names[size_t(finding.cause)], finding.text));
    }
    if (!findings.empty()) details.push_back("try: " + findings[0].advice);
    console.verdict(
        findings.empty() ? "PASS" : "FAIL",
        fmt::format("{}{} is busy {:.1f}% of the time, in steps of {}{}", device["device"],
                    is_gpu ? "" : ", which is not a GPU,", 100 * use.busy,
                    duration_text(use.step_seconds),
                    use.busy < least ? fmt::format("; {:.0f}% is required", 100 * least) : ""),
        details);
    print(use, console);
    describe(use, findings, document);
    if (!trace_file.empty()) {
      write_file(trace_file, trace_of(use).dump(-1, ' ', false, Json::error_handler_t::replace));
    }
    return findings.empty() ? Exit::good : Exit::mismatch;
  }
};

Action define_util(Options& options) {
  auto command = std::make_shared<UtilCommand>();
  options.file("NETWORK", command->network_name, "A shipped network, or a TOML file");
  options.text("--backend", command->backend_name, "Default: cuda, or else opencl");
  options.real("--min-busy", command->min_busy, 0, 1,
               "The least share of the time in which a kernel must run (default: 0.5)");
  options.number("--steps", command->steps, 1, "Steps to trace (default: 50 on a GPU, or else 5)");
  options.file("--data", command->data_path, "What it trains on (default: the network's data)");
  options.text("--dtype", command->dtype, "f32, f16, bf16, or on cuda tf32");
  options.file("--plan", command->plan_file, plan_help);
  options.output("--trace", command->trace_file, "Write a timeline that Perfetto opens");
  return action_of(command);
}

const Register<Command> util_command(Command{
    "util", "Tell whether the device really does a training's work",
    "lockstep util lenet --min-busy 0.9 --trace lenet.json", define_util});

}  // namespace
}  // namespace lockstep::cli
