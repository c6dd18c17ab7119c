#include "harness/cases/op_golden.hpp"

#include <cmath>

#include "harness/run/repeated_call.hpp"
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

/// Fills in the further checks that the case gets.
Trial with_stress_checks(const OpCase& test, Trial trial) {
  if (test.suite == Suite::huge && matches(test.id, {"beyond_32_bits"})) {
    trial.copies = copies_to_exceed(test.call, int64_t{1} << 31);
  }
  if (test.call.storage != DType::f32) return trial;
  // Libraries differ on NaN and infinity, and those differences are listed case by case.
  if (test.pinned && std::ranges::all_of(trial.inputs, &Tensor::finite)) {
    trial.neighbours = neighbours_of(trial);
  }
  if (matches(test.id, {"aligned"})) {
    const int64_t copies = copies_to_exceed(test.call, int64_t{1} << 20);
    if (copies > 1 && copies_are_independent(trial)) trial.copies = copies;
  }
  if (matches(test.id, {"small"})) {
    trial.after_other_inputs = true;
    trial.thread_counts = {3};
    trial.beside_another_caller = std::chrono::milliseconds(1);
  } else if (matches(test.id, {"65537"})) {
    trial.thread_counts = {1, 3, 8};
    trial.beside_another_caller = std::chrono::milliseconds(40);
  } else if (!test.pinned && matches(test.id, {"large", "collisions"})) {
    trial.thread_counts = {3};
  }
  return trial;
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
  return with_stress_checks(test, with_recurring_errors(generated_trial(test)));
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
  pinned.trial = with_stress_checks(test, with_recurring_errors(std::move(pinned.trial)));
  return pinned;
}

}  // namespace lockstep
