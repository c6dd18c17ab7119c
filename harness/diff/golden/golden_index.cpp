#include "harness/diff/golden/golden_index.hpp"

#include <unistr.h>

#include <algorithm>

#include "harness/tensors/ggml_types.hpp"

namespace lockstep {
namespace {

/// A name need not be UTF-8, as JSON's strings must. Such a one is a list of its bytes.
Json json_of_name(const std::string& name) {
  const auto* bytes = reinterpret_cast<const uint8_t*>(name.data());
  if (!u8_check(bytes, name.size())) return name;
  return std::vector<uint8_t>(bytes, bytes + name.size());
}

std::string name_in_json(const Json& value) {
  if (value.is_string()) return value;
  const auto bytes = value.get<std::vector<uint8_t>>();
  return {bytes.begin(), bytes.end()};
}

/// Finds a type by `DumpTensor::type_name`.
void set_type_by_name(DumpTensor& tensor, const std::string& name) {
  for (int number = 1; number <= UINT8_MAX; ++number) {
    const ElementInfo& plain = info(ElementType(number));
    if (plain.bytes > 0 && plain.name == name) {
      tensor.type = plain.type;
      return;
    }
  }
  for (uint32_t number = 0; number <= UINT8_MAX; ++number) {
    const formats::GgmlType* type = formats::ggml_type(number);
    if (type && type->format.name == name) tensor.quantised = &type->format;
  }
  require(tensor.quantised != nullptr, "it has the unknown type '{}'", name);
}

/// Calls `field` with the key and the member of each fact that is stored as it is.
void each_sketch_fact(auto& sketch, const auto& field) {
  field("buckets", sketch.plan.buckets);
  field("unit", sketch.plan.unit);
  field("filler_unit", sketch.plan.filler_unit);
  field("masked", sketch.plan.masked);
  field("nonzero", sketch.nonzero);
  field("squares", sketch.squares);
  field("fourths", sketch.fourths);
  field("hash", sketch.hash);
  field("other_hash", sketch.other_hash);
  field("others", sketch.others);
  field("lost", sketch.lost);
  field("minus_infinities", sketch.minus_infinities);
  field("counts", sketch.counts);
  field("probabilities", sketch.probabilities);
  field("on_grid_of_half", sketch.on_grid_of_half);
  field("fits_f32", sketch.fits_f32);
}

void each_whole_slice_fact(auto& slice, const auto& field) {
  field("axis", slice.axis);
  field("index", slice.index);
  field("hash", slice.hash);
  field("zero_bits", slice.zero_bits);
}

void each_noise_fact(auto& noise, const auto& field) {
  field("norm", noise.norm);
  field("element", noise.element);
  field("slice", noise.slice);
  field("faint", noise.faint);
}

auto storing_in(Json& object) {
  return [&object](const char* key, const auto& value) { object[key] = value; };
}

auto loading_from(const Json& object) {
  return [&object](const char* key, auto& value) { object.at(key).get_to(value); };
}

}  // namespace

Json golden_settings_json(const DumpGolden& golden) {
  const GoldenRules& rules = golden.rules;
  Json options{{"exact", rules.tolerance.exact},
               {"gradients", rules.gradients},
               {"any_layout", rules.any_layout},
               {"max_size", golden.max_megabytes},
               {"left_out", Json::array()}};
  if (rules.tolerance.precision) options["precision"] = rules.tolerance.precision->name();
  if (rules.tolerance.rtol) options["rtol"] = *rules.tolerance.rtol;
  if (rules.tolerance.atol) options["atol"] = *rules.tolerance.atol;
  for (const std::string& name : rules.left_out) options["left_out"].push_back(json_of_name(name));
  return {{"options", options},
          {"runs", golden.runs},
          {"keeps_order", golden.dump.keeps_order},
          {"nameless", golden.dump.nameless}};
}

void read_golden_settings(const Json& index, DumpGolden& golden) {
  const Json& options = index.at("options");
  GoldenRules& rules = golden.rules;
  const auto option = loading_from(options);
  option("exact", rules.tolerance.exact);
  option("gradients", rules.gradients);
  option("any_layout", rules.any_layout);
  option("max_size", golden.max_megabytes);
  if (options.contains("precision")) {
    rules.tolerance.precision = parse_precision(options["precision"].get<std::string>());
  }
  if (options.contains("rtol")) rules.tolerance.rtol = options["rtol"].get<double>();
  if (options.contains("atol")) rules.tolerance.atol = options["atol"].get<double>();
  for (const Json& name : options.at("left_out")) rules.left_out.push_back(name_in_json(name));
  const auto setting = loading_from(index);
  setting("runs", golden.runs);
  setting("keeps_order", golden.dump.keeps_order);
  setting("nameless", golden.dump.nameless);
}

Json golden_entry_json(const DumpTensor& tensor, const TensorNoise* noise) {
  Json entry{
      {"name", json_of_name(tensor.name)}, {"dtype", tensor.type_name()}, {"shape", tensor.shape}};
  if (!tensor.inner_name.empty()) entry["inner_name"] = json_of_name(tensor.inner_name);
  if (tensor.complex) entry["complex"] = true;
  if (tensor.attribute) entry["attribute"] = true;
  if (tensor.has_imatrix) entry["imatrix"] = true;
  if (noise) {
    for (const auto& [coarseness, errors] : noise->by_coarseness) {
      Json facts{{"coarseness", coarseness}};
      each_noise_fact(errors, storing_in(facts));
      entry["noise"].push_back(std::move(facts));
    }
  }
  if (!tensor.sketch) return entry;
  Json& facts = entry["sketch"];
  const SketchPlan& plan = tensor.sketch->plan;
  each_sketch_fact(*tensor.sketch, storing_in(facts));
  for (const WholeSliceHash& slice : tensor.sketch->whole_slices) {
    each_whole_slice_fact(slice, storing_in(facts["whole_slices"].emplace_back()));
  }
  if (std::isfinite(plan.filler_from)) facts["filler_from"] = plan.filler_from;
  if (plan.padding) facts["padding"] = json_of_name(plan.padding->mask);
  return entry;
}

Json golden_entry_json(const SkippedEntry& entry) {
  return {{"name", json_of_name(entry.name)},
          {"skipped", json_of_name(entry.reason)},
          {"may_hold_results", entry.may_hold_results},
          {"counts_alone", entry.counts_alone}};
}

DumpTensor tensor_in_entry(const Json& entry) {
  DumpTensor tensor{.name = name_in_json(entry.at("name")),
                    .inner_name = name_in_json(entry.value("inner_name", Json(""))),
                    .shape = entry.at("shape").get<Shape>(),
                    .complex = entry.value("complex", false),
                    .attribute = entry.value("attribute", false),
                    .has_imatrix = entry.value("imatrix", false)};
  set_type_by_name(tensor, entry.at("dtype"));
  return tensor;
}

SkippedEntry skipped_in_entry(const Json& entry) {
  return {.name = name_in_json(entry.at("name")),
          .reason = name_in_json(entry.at("skipped")),
          .may_hold_results = entry.at("may_hold_results"),
          .counts_alone = entry.at("counts_alone")};
}

std::optional<TensorNoise> noise_in_entry(const Json& entry) {
  if (!entry.contains("noise")) return {};
  TensorNoise noise;
  for (const Json& facts : entry["noise"]) {
    each_noise_fact(noise.by_coarseness[facts.at("coarseness").get<double>()], loading_from(facts));
  }
  return noise;
}

Sketch sketch_in_entry(const Json& entry, const Shape& shape, std::span<const Padding> paddings) {
  const Json& facts = entry.at("sketch");
  Sketch sketch{{shape}};
  SketchPlan& plan = sketch.plan;
  each_sketch_fact(sketch, loading_from(facts));
  require(plan.buckets >= SketchPlan::fewest_buckets && plan.buckets <= SketchPlan::most_buckets &&
              element_count(shape) > 0,
          "a sketch has {} buckets for the shape {}", plan.buckets, to_string(shape));
  plan.filler_from = facts.value("filler_from", HUGE_VAL);
  for (const Json& slice : facts.value("whole_slices", Json::array())) {
    each_whole_slice_fact(sketch.whole_slices.emplace_back(), loading_from(slice));
  }
  if (!facts.contains("padding")) return sketch;
  const std::string mask = name_in_json(facts["padding"]);
  const auto padding = std::ranges::find(paddings, mask, &Padding::mask);
  require(padding != paddings.end(), "a sketch needs the mask '{}'", mask);
  plan.padding = *padding;
  return sketch;
}

}  // namespace lockstep
