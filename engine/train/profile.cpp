#include "engine/train/profile.hpp"

#include <algorithm>
#include <cmath>

#include "engine/base/hash.hpp"
#include "engine/core/random.hpp"

namespace lockstep {
namespace {

struct ProfilePart {
  const char* name;
  Tensor FieldProfile::* tensor;
};
constexpr std::array profile_parts{ProfilePart{"moments", &FieldProfile::moments},
                                   ProfilePart{"means", &FieldProfile::means},
                                   ProfilePart{"deviations", &FieldProfile::deviations},
                                   ProfilePart{"tokens", &FieldProfile::tokens},
                                   ProfilePart{"tokens_by_label", &FieldProfile::tokens_by_label}};

/// The shape of each part, or none for one that does not apply.
std::array<Shape, profile_parts.size()> shapes_for(const Field& field, const Network& network) {
  if (field.below > 0) {
    constexpr int64_t largest_table = 1 << 16;
    const bool by_label = !is_regression(network) &&
                          element_count(network.fields[labels_field].shape) == 1 &&
                          field.below * network.classes <= largest_table;
    return {{{}, {}, {}, {field.below}, by_label ? Shape{field.below, network.classes} : Shape{}}};
  }
  const FeatureLayout layout(field);
  const Shape table{layout.count, std::ssize(quantile_shares)};
  return {{{layout.count, 2}, table, layout.elements > 1 ? table : Shape{}, {}, {}}};
}

void put_quantiles(std::vector<double> values, int64_t feature, Tensor& table) {
  if (table.values.empty()) return;
  std::ranges::sort(values);
  for (size_t i = 0; i < quantile_shares.size(); ++i) {
    table(feature, int64_t(i)) =
        values[std::lround(quantile_shares[i] * double(values.size() - 1))];
  }
}

FieldProfile profile_of_field(const Network& network, const Split& split, size_t field,
                              std::span<const int64_t> examples) {
  FieldProfile profile{.examples = std::ssize(examples)};
  const auto shapes = shapes_for(network.fields[field], network);
  for (size_t i = 0; i < shapes.size(); ++i) {
    if (!shapes[i].empty()) profile.*profile_parts[i].tensor = Tensor({DType::f64, shapes[i]});
  }
  if (network.fields[field].below > 0) {
    profile.tokens = token_shares(network, split, field, examples, false);
    if (profile.tokens_by_label.values.empty()) return profile;
    profile.tokens_by_label = token_shares(network, split, field, examples, true);
    return profile;
  }
  const FeatureLayout layout(network.fields[field]);
  for (int64_t feature = 0; feature < layout.count; ++feature) {
    FeatureValues values = values_of_feature(split.fields[field], layout, feature, examples);
    profile.moments(feature, 0) = values.overall.mean;
    profile.moments(feature, 1) = values.overall.deviation;
    put_quantiles(std::move(values.means), feature, profile.means);
    put_quantiles(std::move(values.deviations), feature, profile.deviations);
  }
  return profile;
}

}  // namespace

FeatureLayout::FeatureLayout(const Field& field)
    : is_image(field.shape.size() > 2),
      count(field.shape.empty() ? 1 : field.shape[is_image ? 0 : field.shape.size() - 1]),
      elements(element_count(field.shape) / count) {}

std::vector<int64_t> profiled_examples(const Split& split) {
  // More would show only changes that are too small to count.
  constexpr int64_t most = 4096;
  std::vector<int64_t> examples = in_order(split.size());
  if (split.size() <= most) return examples;
  Random random(0, stream_named("profile"));
  for (int64_t i = 0; i < most; ++i) {
    std::swap(examples[i], examples[i + random.below(split.size() - i)]);
  }
  examples.resize(most);
  std::ranges::sort(examples);
  return examples;
}

FeatureValues values_of_feature(const IdxArray& array, const FeatureLayout& layout, int64_t feature,
                                std::span<const int64_t> examples) {
  FeatureValues values{std::vector<double>(examples.size()), std::vector<double>(examples.size())};
  const auto count = double(examples.size());
  for (size_t i = 0; i < examples.size(); ++i) {
    const auto at = [&](int64_t element) {
      return array[layout.index(examples[i], feature, element)];
    };
    double sum = 0;
    for (int64_t element = 0; element < layout.elements; ++element) sum += at(element);
    const double mean = values.means[i] = sum / double(layout.elements);
    double squares = 0;
    for (int64_t element = 0; element < layout.elements; ++element) {
      squares += (at(element) - mean) * (at(element) - mean);
    }
    values.deviations[i] = std::sqrt(squares / double(layout.elements));
    // A running mean keeps a constant exact.
    values.overall.mean += (mean - values.overall.mean) / double(i + 1);
  }
  double variance = 0;
  for (size_t i = 0; i < examples.size(); ++i) {
    const double offset = values.means[i] - values.overall.mean;
    variance += (offset * offset + values.deviations[i] * values.deviations[i]) / count;
  }
  values.overall.deviation = std::sqrt(variance);
  return values;
}

Tensor token_shares(const Network& network, const Split& split, size_t field,
                    std::span<const int64_t> examples, bool by_label) {
  const int64_t tokens = network.fields[field].below;
  const int64_t width = element_count(network.fields[field].shape);
  Tensor shares({DType::f64, by_label ? Shape{tokens, network.classes} : Shape{tokens}});
  for (const int64_t example : examples) {
    for (int64_t i = 0; i < width; ++i) {
      const auto token = int64_t(split.fields[field][example * width + i]);
      ++(by_label ? shares(token, int64_t(split.fields[labels_field][example])) : shares[token]);
    }
  }
  for (double& share : shares.values) share /= double(std::ssize(examples) * width);
  return shares;
}

Profile profile_of(const Network& network, const Split& split) {
  const std::vector<int64_t> examples = profiled_examples(split);
  Profile profile;
  for (size_t field = 0; field < network.fields.size(); ++field) {
    profile[network.fields[field].name] = profile_of_field(network, split, field, examples);
  }
  return profile;
}

Group group_of(const Profile& profile) {
  Group group;
  for (const auto& [name, field] : profile) {
    std::map<std::string, Tensor>& tensors = group.groups[name].tensors;
    tensors["examples"] = Tensor({DType::i32, {}}, {double(field.examples)});
    for (const auto& [part, tensor] : profile_parts) {
      if (!(field.*tensor).values.empty()) tensors[part] = field.*tensor;
    }
  }
  return group;
}

Profile read_profile(Group group, const Network& network) {
  Profile profile;
  for (const Field& field : network.fields) {
    if (!group.groups.contains(field.name)) continue;
    FieldProfile& read = profile[field.name];
    read.examples = int64_t(group.tensor_in(field.name, "examples", {})[0]);
    for (const auto& [part, tensor] : profile_parts) {
      read.*tensor = std::move(group.groups[field.name].tensors[part]);
    }
    require(fits(read, field, network), "the profile of '{}' does not fit the network", field.name);
  }
  return profile;
}

bool fits(const FieldProfile& profile, const Field& field, const Network& network) {
  return profile.examples > 0 &&
         std::ranges::equal(profile_parts, shapes_for(field, network), {},
                            [&](const ProfilePart& part) { return (profile.*part.tensor).shape; });
}

}  // namespace lockstep
