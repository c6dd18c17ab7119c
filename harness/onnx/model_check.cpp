#include "harness/onnx/model_check.hpp"

#include <algorithm>
#include <cmath>

#include "engine/backends/backends.hpp"
#include "engine/base/text.hpp"
#include "harness/onnx/backend_run.hpp"
#include "harness/run/targets.hpp"

namespace lockstep::model {
namespace {

std::vector<DataSet> data_for(const Model& model, const ModelCheck& check) {
  std::vector<DataSet> sets;
  if (!check.inputs.empty()) {
    sets.push_back(read_inputs(model, check.inputs));
  } else if (std::filesystem::is_directory(check.path)) {
    sets = read_test_data(model, check.path);
  }
  require(sets.empty() || check.sizes.empty(), "--dim is only for generated inputs");
  if (sets.empty()) sets.push_back(generate_inputs(model, check.sizes, check.seed));
  return sets;
}

std::string contents_of(const DataSet& data) {
  std::vector<std::string> parts;
  for (const auto& [name, value] : data.inputs) parts.push_back(name + " " + to_string(value));
  return parts.empty() ? "no inputs" : join(parts);
}

/// Stored outputs do not say what arithmetic made them, and their layout promises only that ONNX's
/// tests would accept them. Rounding errors within that promise are no failure, though no pass.
bool is_merely_coarse(const Baseline& baseline, const Values& stored) {
  for (size_t t = 0; t < baseline.envelopes.size(); ++t) {
    const auto output = stored.find(baseline.model.outputs[t]);
    if (output == stored.end()) continue;
    Grade grade;
    grade.compare(output->first, baseline.envelopes[t], output->second);
    if (!grade.failure) continue;
    if (grade.failure->cause != Cause::precision) return false;
    for (int64_t i = 0; i < output->second.count(); ++i) {
      const double expected = baseline.envelopes[t].value.number(i);
      const ElementPair pair{i, expected, output->second.number(i),
                             1e-7 + 1e-3 * std::abs(expected)};
      if (pair.wrong()) return false;
    }
  }
  return true;
}

class Checker {
 public:
  Checker(const ModelCheck& check, ModelReport& report, const Progress& progress)
      : check_(check), report_(report), model_(*report.model), progress_(progress) {
    open_backends();
  }

  void run(const DataSet& data) {
    report_.data.emplace_back(data.name, contents_of(data));
    Baseline baseline{model_, data.name, data.inputs, trace(data), {}, check_.tf32};
    if (!report_.refusals.empty()) return;
    const auto add_envelopes = [&] {
      if (!baseline.envelopes.empty()) return;
      baseline.envelopes =
          output_envelopes(model_, baseline.inputs, baseline.trace, check_.tf32, progress_);
      note_wide_envelopes(baseline);
    };
    note_nans(baseline);
    if (!data.stored.empty()) {
      add_envelopes();
      judge_stored(baseline, data);
    } else if (data.name.starts_with("test_data_set_")) {
      report_.warnings.push_back(data.name + " stores no outputs");
    }

    for (const Target& target : targets_) {
      if (target.backend) add(run_on_backend(baseline, *target.backend, progress_));
    }
    BackendState& last = report_.backends.back();
    if (last.name != onnxruntime || !last.unavailable.empty()) return;
    try {
      add(run_on_onnxruntime(baseline, check_.provider, add_envelopes, last.description,
                             progress_));
    } catch (const Unavailable& error) {
      last.unavailable = error.what();
    }
  }

 private:
  Values trace(const DataSet& data) {
    try {
      return trace_oracle(model_, data.inputs, report_.refusals, progress_);
    } catch (const InputError& error) {
      const bool generated = data.name == generated_inputs;
      fail("{}; with {}: {}{}", error.what(), data.name, contents_of(data),
           generated && !data.inputs.empty() ? "; give others with --dim or --inputs" : "");
    }
  }

  void open_backends() {
    std::vector<std::string> names = check_.backends.empty() ? backend_names() : check_.backends;
    const bool wants_runtime = std::erase(names, onnxruntime) > 0;
    try {
      targets_ = open_targets(names);
    } catch (const InputError& error) {
      fail("{} (for a model there is also {})", error.what(), onnxruntime);
    }
    for (const Target& target : targets_) {
      report_.backends.push_back({.name = target.name, .unavailable = target.reason});
      if (target.backend) report_.backends.back().description = target.backend->describe();
    }
    if (wants_runtime) report_.backends.push_back({.name = std::string(onnxruntime)});
  }

  void add(Run run) { report_.runs.push_back(std::move(run)); }

  /// NaN matches NaN, so inputs that are outside a model's domain would let anything pass.
  void note_nans(const Baseline& baseline) {
    int64_t elements = 0;
    int64_t nans = 0;
    for (const std::string& name : model_.outputs) {
      const Value output = look_up(model_, baseline.trace, name);
      elements += output.count();
      for (int64_t i = 0; i < output.count(); ++i) nans += std::isnan(output.number(i)) ? 1 : 0;
    }
    if (nans == 0) return;
    (nans == elements ? report_.gaps : report_.warnings)
        .push_back(fmt::format("with {}, the oracle's outputs are NaN in {} of {} elements",
                               baseline.data, nans, elements));
  }

  void note_wide_envelopes(const Baseline& baseline) {
    for (size_t t = 0; t < baseline.envelopes.size(); ++t) {
      double variance = 0;
      double squares = 0;
      for (const Approx& element : baseline.envelopes[t].expected.values) {
        variance += element.variance;
        squares += std::isfinite(element.value) ? element.value * element.value : 0;
      }
      const double width = 6 * unit_roundoff(DType::f32) * std::sqrt(variance / squares);
      if (!(width > 0.1)) continue;
      const bool hides_anything = width > 0.5 && squares > 0;
      (hides_anything ? report_.gaps : report_.warnings)
          .push_back(fmt::format("with {}, rounding alone can move '{}' by {:.0f}%, so only its "
                                 "nodes are checked closely",
                                 baseline.data, model_.outputs[t], 100 * width));
    }
  }

  void judge_stored(const Baseline& baseline, const DataSet& data) {
    Values stored = data.stored;
    for (const std::string& name : model_.outputs) {
      const auto output = stored.find(name);
      if (output == stored.end()) {
        report_.warnings.push_back(
            fmt::format("{} does not store the output '{}'", data.name, name));
      } else if (output->second.type == ElementType::u16 &&
                 look_up(model_, baseline.trace, name).type == ElementType::bf16) {
        // NumPy has no bf16, so ONNX's own tests store its bits.
        OnnxTensor bits = to_onnx(name, output->second);
        bits.type = ElementType::bf16;
        output->second = to_value(bits);
      }
    }
    Run run{.backend = std::string(stored_outputs), .data = data.name};
    judge_outputs(baseline, stored, run);
    if (run.outputs.failure && is_merely_coarse(baseline, stored)) {
      report_.gaps.push_back(fmt::format(
          "the outputs in {} are too coarse to judge by: within the tolerance of ONNX's tests, but "
          "{:.2g} from the oracle's, which the model's own rounding cannot explain",
          data.name, run.drift));
      return;
    }
    add(std::move(run));
  }

  const ModelCheck& check_;
  ModelReport& report_;
  const Model& model_;
  const Progress& progress_;
  std::vector<Target> targets_;
};

/// Adds what single backends could not run, each reason once.
void add_declined(ModelReport& report) {
  for (const Run& run : report.runs) {
    for (const Refusal& refusal : run.refusals) {
      const auto same = [&](const Refusal& known) {
        return known.op == refusal.op && known.reason == refusal.reason;
      };
      if (std::ranges::none_of(report.refusals, same)) report.refusals.push_back(refusal);
    }
  }
}

/// A pass needs every backend that was named, and something that could have failed.
void add_gaps(const ModelCheck& check, ModelReport& report) {
  for (const BackendState& backend : report.backends) {
    if (backend.unavailable.empty() || check.backends.empty()) continue;
    report.gaps.push_back(fmt::format("{} is unavailable: {}", backend.name, backend.unavailable));
  }
  const auto is_evidence = [&](const Run& run) {
    if (run.backend == "ref" && check.backends.empty()) return false;
    return run.has_envelope ||
           std::ranges::count(run.nodes, Placement::backend, &NodeResult::placement) > 0;
  };
  if (report.gaps.empty() && report.refusals.empty() && !report.first_failed() &&
      std::ranges::none_of(report.runs, is_evidence)) {
    report.gaps.emplace_back("no node runs on a backend, and there are no stored outputs");
  }
}

}  // namespace

const Run* ModelReport::first_failed() const {
  // A guilty node says more than an output that is wrong.
  auto run = std::ranges::find_if(runs, &Run::first_guilty);
  if (run == runs.end()) run = std::ranges::find_if(runs, &Run::failed);
  return run == runs.end() ? nullptr : &*run;
}

ModelReport check_model(const ModelCheck& check, const Progress& progress) {
  ModelReport report{.model = std::make_unique<const Model>(read_model(model_file(check.path)))};
  report.refusals = refusals_of(*report.model);
  if (!report.refusals.empty()) return report;

  const std::vector<DataSet> sets = data_for(*report.model, check);
  if (!check.inputs.empty() && std::filesystem::exists(check.path / "test_data_set_0")) {
    report.warnings.emplace_back("the stored outputs are not judged, since --inputs gives others");
  }
  Checker checker(check, report, progress);
  for (const DataSet& data : sets) {
    if (report.refusals.empty()) checker.run(data);
  }
  add_declined(report);
  add_gaps(check, report);
  return report;
}

}  // namespace lockstep::model
