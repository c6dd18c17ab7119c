#include "harness/cases/op_golden.hpp"

#include <cmath>

#include "harness/run/stress.hpp"

namespace lockstep {
namespace {

/// Three numbers that pin an output's tolerance, so that it cannot be widened unseen.
Tensor tolerance_summary(const Expected& output) {
  double scales = 0;
  double bounds = 0;
  for (const Approx& element : output.values) {
    scales += std::sqrt(element.variance);
    bounds += element.bound;
  }
  return {{DType::f64, {3}}, {scales, bounds, double(output.error_shared_by)}};
}

void check_tolerance(const std::string& name, const Tensor& stored, const Expected& output,
                     Judgement& judgement) {
  const Tensor live = tolerance_summary(output);
  for (int64_t i = 0; i < live.count(); ++i) {
    if (std::abs(live[i] - stored[i]) <= 1e-3 * stored[i]) continue;
    return judgement.fail(fmt::format("{}: its tolerance is now {:.4g} times what it was", name,
                                      live[i] / stored[i]));
  }
}

Trial generated_trial(const OpCase& test) {
  try {
    return make_trial(test.call, test.make_inputs(), test.correlated);
  } catch (const InputError& error) {
    fail<PlacedError>("{}: {}: {}", test.place, test.id, error.what());
  }
}

}  // namespace

Trial live_trial(const OpCase& test) {
  return with_stress_checks(*test.stress, with_recurring_errors(generated_trial(test)));
}

Group record(const OpCase& test) {
  const OpDef& op = find_op(test.call.op);
  const Trial trial = generated_trial(test);
  Group entry{.attributes = {{"call", to_string(test.call)}}};
  for (const auto& [name, value] : test.call.attributes) entry.attributes[name] = to_string(value);
  for (size_t i = 0; i < trial.inputs.size(); ++i) {
    entry.groups["in"].tensors[op.inputs[i].name] = trial.inputs[i];
  }
  for (size_t i = 0; i < trial.expected.size(); ++i) {
    entry.groups["out"].tensors[op.outputs[i].name] = trial.expected[i].tensor(DType::f64);
    entry.groups["allowance"].tensors[op.outputs[i].name] = tolerance_summary(trial.expected[i]);
  }
  return entry;
}

PinnedTrial pinned_trial(const OpCase& test, const Group& entry) {
  const OpDef& op = find_op(test.call.op);
  require(parse_call(entry.attribute("call")) == test.call, "its call is now {}",
          to_string(test.call));
  Inputs inputs;
  for (size_t i = 0; i < test.call.inputs.size(); ++i) {
    inputs.push_back(entry.tensor_in("in", op.inputs[i].name, test.call.shape(i)));
  }

  PinnedTrial pinned{make_trial(test.call, std::move(inputs), test.correlated), {}};
  for (size_t i = 0; i < test.call.outputs.size(); ++i) {
    const std::string& name = op.outputs[i].name;
    Expected& expected = pinned.trial.expected[i];
    const Tensor live = expected.tensor(DType::f64);
    const Tensor& stored = entry.tensor_in("out", name, expected.shape);
    for (int64_t j = 0; j < stored.count(); ++j) expected[j].value = stored[j];
    pinned.reference.add(name, compare(expected, live, golden_roundoff, pinned.trial.regime));
    if (pinned.reference.failed()) continue;
    check_tolerance(name, entry.tensor_in("allowance", name, {3}), expected, pinned.reference);
  }
  pinned.trial = with_stress_checks(*test.stress, with_recurring_errors(std::move(pinned.trial)));
  return pinned;
}

}  // namespace lockstep
