#include "harness/eval/evaluation.hpp"

#include <algorithm>

#include "engine/io/hdf5.hpp"
#include "harness/data/open_data.hpp"

namespace lockstep {
namespace {

std::string what_got_worse(const Checkpoint& checkpoint, const TestResult& test) {
  if (is_regression(checkpoint.network)) {
    return fmt::format("the RMSE rose from {:.6g} to {:.6g}", checkpoint.errors.rmse,
                       test.errors.rmse);
  }
  return fmt::format("the accuracy fell from {:.4f} to {:.4f}", checkpoint.accuracy, test.accuracy);
}

void name_columns(const Checkpoint& checkpoint, std::vector<Movement>& moved) {
  const std::vector<std::string>& columns = checkpoint.preparation.columns;
  if (checkpoint.network.fields[input_field].shape.size() > 1 || columns.empty()) return;
  for (Movement& movement : moved) {
    if (movement.index < 0 || movement.kind == MovementKind::tokens) continue;
    movement.text = fmt::format("'{}': {}", columns.at(movement.index), movement.text);
  }
}

}  // namespace

void Evaluation::judge(const std::string& data_path, Checklist& list) {
  const Network& network = checkpoint.network;
  Item& layers = list.add("model", "sample batch");
  Item& inputs = list.add("data", "inputs");
  Item& accuracy = list.add("model", "accuracy");
  const auto blame = [&](Item& item, const std::string& place, std::string_view why,
                         std::vector<std::string> details) {
    item.fail(std::move(details));
    if (first.empty()) std::tie(first, cause) = std::pair(place, why);
  };
  replay = SampleReplay(checkpoint, model.precision).judge(backend, model);
  // Short of a mismatch, a replay fails only for values that are not finite.
  const Cause why = replay.mismatch ? replay.mismatch->diagnosis.cause : Cause::non_finite;
  if (replay.failed()) blame(layers, replay.tensor, to_string(why), replay.details);
  layers.pass();
  try {
    data = open_data(network,
                     {checkpoint.data_or(data_path), checkpoint.seed, true, checkpoint.alphabet},
                     {.saved = &checkpoint.preparation});
  } catch (const InputError& error) {
    // The replay needs no data, so its finding stands.
    if (!replay.failed()) fail("the sample batch agrees, but: {}", error.what());
    for (Item* item : {&inputs, &accuracy}) item->cannot_judge({error.what()});
    return;
  }
  data->scaling = checkpoint.scaling;
  data->preparation = checkpoint.preparation;
  Predictor predictor(backend, network, network.batch, model.precision, model.store);
  test = predictor.test(*data);
  const bool finite = test.first_not_finite.empty();
  const bool fell = accuracy_fell(checkpoint, test);
  moved = movements(checkpoint, *data);
  if (moved.empty() && fell && finite && !replay.failed()) {
    moved = explain_fall(checkpoint, *data, predictor);
  }
  name_columns(checkpoint, moved);

  std::vector<std::string> lines{"the inputs are unlike those that the model was trained on"};
  for (const Movement& movement : moved) lines.push_back("inputs-differ: " + movement.text);
  lines.emplace_back("try: compare how the two data sets were prepared");
  if (!moved.empty()) blame(inputs, moved[0].field, to_string(Cause::inputs_differ), lines);
  if (!finite) {
    blame(accuracy, test.first_not_finite, to_string(Cause::non_finite),
          {test.first_not_finite + " is not finite on some test examples",
           advice_on_overflow(model.precision)});
  } else if (fell) {
    lines = {what_got_worse(checkpoint, test) + ", which is beyond sampling error"};
    if (first.empty()) {
      lines.emplace_back("try: compare the labels, and the order and encoding of the inputs");
    }
    blame(accuracy, "accuracy", "accuracy-fell", lines);
  } else if (data->test_was_seen) {
    accuracy.cannot_judge({"the model was trained on every one of these examples",
                           "try: the whole file that it was trained on, or new examples"});
  } else if (accuracy_in_doubt(checkpoint, test)) {
    accuracy.cannot_judge(
        {what_got_worse(checkpoint, test) + ", but on so few examples that may be chance",
         "try: more test examples, both here and when the model is saved"});
  }
  inputs.pass();
  accuracy.pass();
  if (!checkpoint.profile.empty()) return;
  list.add("data", "features").waive("a checkpoint of version 1 has no statistics for each one");
}

void Evaluation::dump(const std::string& file, const Dataset& examples) {
  const Network& network = checkpoint.network;
  const int64_t size = std::min(network.batch, examples.test.size());
  Batch batch = network.make_batch(size);
  examples.copy_examples(examples.test, in_order(size), batch);
  Group root;
  root.attributes["device"] = backend.describe().at("device");
  for (NamedTensor& output :
       Predictor(backend, network, size, model.precision, model.store).layer_outputs(batch)) {
    root.order.push_back(output.name);
    root.tensors[output.name] = std::move(output.tensor);
  }
  write_hdf5(file, root);
}

void Evaluation::add_to(Json& document) const {
  document["environment"]["backends"][backend.name()] = backend.describe();
  document.update({{"network", checkpoint.network.name},
                   {"backend", backend.name()},
                   {"dtype", model.precision.name()},
                   {"saved_on", checkpoint.saved_on},
                   {"saved_dtype", checkpoint.precision.name()},
                   {"saved_accuracy", checkpoint.accuracy},
                   {"accuracy", data ? Json(test.accuracy) : Json()},
                   {"first", first.empty() ? Json() : Json(first)},
                   {"cause", first.empty() ? Json() : Json(cause)},
                   {"moved", Json::array()}});
  if (data) document["data"] = data->source;
  if (is_regression(checkpoint.network)) {
    document.update({{"r2", document["accuracy"]},
                     {"rmse", data ? Json(test.errors.rmse) : Json()},
                     {"saved_rmse", checkpoint.errors.rmse}});
    if (!test.first_not_finite.empty()) document["r2"] = nullptr;
  }
  for (const auto& [field, index, kind, text] : moved) {
    document["moved"].push_back({{"field", field},
                                 {"index", index < 0 ? Json() : Json(index)},
                                 {"kind", movement_names[size_t(kind)]},
                                 {"text", text}});
  }
}

}  // namespace lockstep
