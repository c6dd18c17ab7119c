#include "harness/check/probe_replay.hpp"

#include <numbers>

#include "engine/train/predictor.hpp"

namespace lockstep {

LoadedModel load_model(const Checkpoint& checkpoint, Backend& backend) {
  const Model model = build_model(checkpoint.network, {Mode::inference, 1, backend.real_type()});
  LoadedModel loaded;
  loaded.warnings = restore(checkpoint, backend, model.graph, loaded.store);
  return loaded;
}

ProbeReplay::ProbeReplay(const Checkpoint& checkpoint)
    : checkpoint_(checkpoint), oracle_(run_oracle([this](Backend& backend) {
        LoadedModel model = load_model(checkpoint_, backend);
        return replay(backend, model.store);
      })) {}

std::vector<Snapshot> ProbeReplay::replay(Backend& backend, Store& store) const {
  const Tensor& input = checkpoint_.probe.at("input");
  Predictor predictor(backend, checkpoint_.network, input.shape[0], store);
  return {{"the probe", predictor.layer_outputs(input.values)}};
}

Judgement ProbeReplay::judge(Backend& backend, Store& store) const {
  const std::vector<Snapshot> actual = replay(backend, store);
  return first_divergence(actual, [&](size_t, size_t layer) {
    return judge_layer(layer, actual[0].tensors[layer], backend);
  });
}

Judgement ProbeReplay::judge_layer(size_t layer, const NamedTensor& actual,
                                   const Backend& backend) const {
  const auto saved = checkpoint_.probe.find(actual.name);
  require(saved != checkpoint_.probe.end() && saved->second.shape == actual.tensor.shape,
          "{}: its probe has no output of shape {} for '{}'", checkpoint_.origin,
          to_string(actual.tensor.shape), actual.name);
  const auto against = [&](const Tensor& expected, const Tensor& other, double envelopes) {
    return compare(
        within_envelope(expected.shape, expected.values, oracle_.envelopes[0][layer].elements),
        other, envelopes * unit_roundoff(DType::f32), Regime::envelope);
  };
  Judgement judgement;
  // Both sides have rounded.
  judgement.add(actual.name, against(saved->second, actual.tensor, std::numbers::sqrt2));
  if (judgement.failed()) {
    const Tensor& exact = oracle_.clean[0].tensors[layer].tensor;
    judgement.fail(
        against(exact, actual.tensor, 1).passed()
            ? fmt::format("the float64 reference agrees with {}: suspect {}, which saved it",
                          backend.name(), checkpoint_.saved_on)
            : fmt::format(
                  "the float64 reference disagrees with {0}: try `lockstep check --backend {0}`",
                  backend.name()));
  } else if (!actual.tensor.finite()) {
    // NaN would match NaN, and a ruined model would pass.
    judgement.fail(actual.name + ": it is not finite, here or where it was saved");
  }
  return judgement;
}

}  // namespace lockstep
