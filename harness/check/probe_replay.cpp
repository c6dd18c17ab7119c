#include "harness/check/probe_replay.hpp"

#include <numbers>

#include "engine/train/predictor.hpp"

namespace lockstep {
namespace {

/// f64 stands for f32 too, since the oracle's noise is at least f32's.
DType coarser_storage(Precision a, Precision b) {
  const DType coarser =
      info(a.storage).precision < info(b.storage).precision ? a.storage : b.storage;
  return coarser == DType::f32 ? DType::f64 : coarser;
}

}  // namespace

LoadedModel load_model(const Checkpoint& checkpoint, Backend& backend, Precision precision) {
  const Model model =
      build_model(checkpoint.network, {Mode::inference, checkpoint.network.batch, precision});
  LoadedModel loaded{.precision = precision};
  loaded.warnings = restore(checkpoint, backend, model.graph, loaded.store);
  return loaded;
}

ProbeReplay::ProbeReplay(const Checkpoint& checkpoint, Precision loaded)
    : checkpoint_(checkpoint),
      oracle_(run_oracle(
          [&](Backend& backend) {
            LoadedModel model =
                load_model(checkpoint_, backend, {coarser_storage(checkpoint.precision, loaded)});
            return replay(backend, model);
          },
          checkpoint.precision.tf32 || loaded.tf32)) {}

std::vector<Snapshot> ProbeReplay::replay(Backend& backend, LoadedModel& model) const {
  const Batch batch = checkpoint_.probe_batch();
  Predictor predictor(backend, checkpoint_.network, batch[0].shape[0], model.precision,
                      model.store);
  return {{"the probe", predictor.layer_outputs(batch)}};
}

Judgement ProbeReplay::judge(Backend& backend, LoadedModel& model) const {
  const std::vector<Snapshot> actual = replay(backend, model);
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
  if (!actual.tensor.finite() && saved->second.finite() && actual.tensor.dtype == DType::f16) {
    judgement.fail(actual.name + ": it is not finite here, though it was where it was saved");
    judgement.fail(advice_on_overflow({DType::f16}));
    return judgement;
  }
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
