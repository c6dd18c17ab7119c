// What a checkpoint keeps of its training examples, so that other examples can be compared.
#pragma once

#include <array>
#include <map>

#include "engine/io/group.hpp"
#include "engine/train/dataset.hpp"

namespace lockstep {

/// How the elements of a field of floats fall into features. Those of an image are its channels,
/// and otherwise they run along the last axis.
struct FeatureLayout {
  explicit FeatureLayout(const Field& field);

  bool is_image;
  int64_t count;
  int64_t elements;  ///< Of each feature, in one example.

  /// Where one of a feature's elements is in the whole field.
  int64_t index(int64_t example, int64_t feature, int64_t element) const {
    return example * count * elements +
           (is_image ? feature * elements + element : element * count + feature);
  }
};

/// One feature, in some examples. An example's elements may all move together, so each example
/// gives just one value of each kind.
struct FeatureValues {
  std::vector<double> means;
  std::vector<double> deviations;
  Moments overall;  ///< Of all its elements.
};

/// The examples that stand for a split: all, or a fixed random choice of a few thousand.
std::vector<int64_t> profiled_examples(const Split& split);

FeatureValues values_of_feature(const IdxArray& array, const FeatureLayout& layout, int64_t feature,
                                std::span<const int64_t> examples);

/// The share of a field's elements that each token has: [tokens], or `by_label` [tokens, classes].
Tensor token_shares(const Network& network, const Split& split, size_t field,
                    std::span<const int64_t> examples, bool by_label);

/// The shares of the examples at which a profile keeps quantiles.
inline constexpr std::array quantile_shares{0.0, 0.01, 0.05, 0.1, 0.2,  0.3,  0.4, 0.5,
                                            0.6, 0.7,  0.8,  0.9, 0.95, 0.99, 1.0};

/// Tensors that do not apply to the field have no values.
struct FieldProfile {
  int64_t examples = 0;
  Tensor moments;     ///< [features, 2]: the mean and deviation of each one's elements.
  Tensor means;       ///< [features, quantiles], of FeatureValues::means.
  Tensor deviations;  ///< Likewise, if a feature has several elements.
  Tensor tokens;
  Tensor tokens_by_label;  ///< If an example has one label, and the table is small.
};

/// By the fields' names.
using Profile = std::map<std::string, FieldProfile>;

Profile profile_of(const Network& network, const Split& split);

Group group_of(const Profile& profile);
/// Throws InputError unless it fits the network.
Profile read_profile(Group group, const Network& network);

/// Whether a profile of this field of one network can judge the same field of another.
bool fits(const FieldProfile& profile, const Field& field, const Network& network);

}  // namespace lockstep
