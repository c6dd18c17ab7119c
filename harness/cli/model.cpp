#include <algorithm>
#include <charconv>
#include <cmath>
#include <nlohmann/json.hpp>
#include <set>

#include "engine/base/text.hpp"
#include "harness/cli/catalog_options.hpp"
#include "harness/cli/model_output.hpp"

namespace lockstep::cli {
namespace {

using model::ModelReport;
using model::NodeResult;
using model::Run;

/// JSON has no NaN or infinity, so those are written as text.
Json number(double value) {
  return std::isfinite(value) ? Json(value) : Json(fmt::format("{}", value));
}

void add_grade(Json& entry, const model::Grade& grade) {
  entry["used"] = number(grade.used);
  if (!grade.failure) return;
  entry["tensor"] = grade.failure->tensor;
  entry["cause"] = to_string(grade.failure->cause);
  entry["details"] = grade.failure->details;
  add_error_map(entry, grade.failure->map);
}

Json json_of(const Run& run) {
  Json entry{
      {"backend", run.backend},
      {"data", run.data},
      {"status", run.failed()           ? "fail"
                 : run.refusals.empty() ? "pass"
                                        : "declined"},
      {"notes", run.notes},
      {"outputs",
       {{"error", run.finished ? number(run.drift) : Json()}, {"envelope", run.has_envelope}}},
      {"nodes", Json::array()}};
  add_grade(entry["outputs"], run.outputs);
  for (const NodeResult& result : run.nodes) {
    Json node{{"name", result.node->name},
              {"op", result.node->op},
              {"outputs", result.node->outputs},
              {"status", status_of(result)},
              {"kernels", result.kernels},
              {"own", number(result.own)},
              {"inherited", number(result.inherited)}};
    add_grade(node, result.grade);
    entry["nodes"].push_back(std::move(node));
  }
  return entry;
}

void add_to_json(Json& document, const ModelReport& report) {
  for (const model::BackendState& backend : report.backends) {
    document["environment"]["backends"][backend.name] =
        backend.unavailable.empty() ? Json(backend.description)
                                    : Json{{"unavailable", backend.unavailable}};
  }
  if (const Run* run = report.first_failed()) {
    document["first"] = first_finding(*run).tensor;
    document["cause"] = to_string(first_finding(*run).cause);
  }
  std::set<std::string> ops;
  document["refusals"] = Json::array();
  for (const auto& [op, reason, nodes] : report.refusals) {
    ops.insert(op);
    document["refusals"].push_back({{"op", op}, {"reason", reason}, {"nodes", nodes}});
  }
  document["unsupported"] = ops;
  document["opset"] = report.model->opset;
  document["gaps"] = report.gaps;
  document["warnings"] = report.warnings;
  document["runs"] = Json::array();
  for (const Run& run : report.runs) document["runs"].push_back(json_of(run));
}

std::pair<std::string, std::string> split_setting(const std::string& option,
                                                  const std::string& setting) {
  const size_t equals = setting.find('=');
  require(equals != std::string::npos && equals > 0, "{} is '{}', but must be NAME=VALUE", option,
          setting);
  return {setting.substr(0, equals), setting.substr(equals + 1)};
}

struct ModelCommand {
  std::string path;
  std::string inputs;
  std::vector<std::string> backends;
  std::vector<std::string> dimensions;
  std::optional<int> seed;
  std::string precision;
  std::string provider;
  std::vector<std::string> provider_options;
  PluginOptions plugins;
  bool all_nodes = false;

  model::ModelCheck settings() const {
    model::ModelCheck check{.path = path,
                            .backends = backends,
                            .inputs = inputs,
                            .seed = uint32_t(seed.value_or(0)),
                            .tf32 = !precision.empty()};
    for (const std::string& dimension : dimensions) {
      const auto [name, text] = split_setting("--dim", dimension);
      const char* end = text.data() + text.size();
      const auto [stop, error] = std::from_chars(text.data(), end, check.sizes[name]);
      require(error == std::errc() && stop == end && check.sizes[name] >= 0,
              "--dim is '{}', but its size must be a whole number", dimension);
    }
    require(std::ranges::count(backends, model::onnxruntime) > 0 ||
                (provider.empty() && provider_options.empty()),
            "--provider and --provider-option need --backend onnxruntime");
    if (!provider.empty()) check.provider.name = provider;
    for (const std::string& option : provider_options) {
      check.provider.options.insert(split_setting("--provider-option", option));
    }
    return check;
  }

  Exit run(Console& console, Json& document) const {
    document["first"] = nullptr;
    document["cause"] = nullptr;
    document["unsupported"] = Json::array();
    plugins.load(console);
    const ModelReport report =
        model::check_model(settings(), [&](std::string_view what, int64_t done, int64_t total) {
          console.progress(what, done, total);
        });
    print_report(console, report, all_nodes);
    add_to_json(document, report);
    if (report.first_failed()) return Exit::mismatch;
    return report.refusals.empty() && report.gaps.empty() ? Exit::good : Exit::no_verdict;
  }
};

Action define_model(Options& options) {
  auto command = std::make_shared<ModelCommand>();
  options.file("path", command->path, "An ONNX file, or a folder in ONNX's test layout");
  options.texts("--backend", command->backends,
                "ref, cpu, opencl, cuda or onnxruntime (default: all but the last)");
  command->plugins.declare(options);
  options.file("--inputs", command->inputs, "The model's inputs, in any format that diff reads");
  options.texts("--dim", command->dimensions, "NAME=SIZE, for a dimension of generated inputs");
  options.number("--seed", command->seed, 0, "For generated inputs");
  options.text("--precision", command->precision, "Allow for products in TF32", {"tf32"});
  options.text("--provider", command->provider, "ONNX Runtime's execution provider (default: CPU)");
  options.texts("--provider-option", command->provider_options, "KEY=VALUE, for that provider");
  options.flag("--nodes", command->all_nodes, "Print every node's own and inherited error");
  return action_of(command);
}

const Register<Command> model_command(Command{
    "model", "Check an ONNX model node by node against the oracle",
    "lockstep model model.onnx --backend onnxruntime --inputs inputs.npz", define_model});

}  // namespace
}  // namespace lockstep::cli
