// Whether examples have moved from what a checkpoint kept, and how.
#pragma once

#include "engine/train/checkpoint.hpp"

namespace lockstep {

enum class MovementKind : uint8_t { scale, shift, sign, swapped, tokens, other };
inline constexpr std::array movement_names{"scale", "shift", "sign", "swapped", "tokens", "other"};

struct Movement {
  std::string field;
  int64_t index = -1;  ///< The feature, channel or token, unless it is the whole field.
  MovementKind kind = MovementKind::other;
  std::string text;
};

/// Of the features that are to blame in one field.
constexpr size_t most_named = 3;

std::string feature_name(const Field& field, int64_t feature);

/// The clearest few in each field. Examples from the distribution of the profile give none, but for
/// a chance of about 1 in 10,000, however few they are and however many features they have.
std::vector<Movement> movements(const Profile& profile, const Network& network, const Split& split);

/// The same against a checkpoint, but for what another balance of the classes explains, and for
/// fields that are like its test examples. Without a profile, only the whole `input` is compared.
std::vector<Movement> movements(const Checkpoint& checkpoint, const Dataset& data);

}  // namespace lockstep
