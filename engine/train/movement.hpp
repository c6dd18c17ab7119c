// Whether examples, or the accuracy on them, have moved from what a checkpoint kept, and how.
#pragma once

#include "engine/train/checkpoint.hpp"
#include "engine/train/predictor.hpp"

namespace lockstep {

enum class MovementKind : uint8_t { scale, shift, sign, swapped, tokens, other };
inline constexpr std::array movement_names{"scale", "shift", "sign", "swapped", "tokens", "other"};

struct Movement {
  std::string field;
  int64_t index = -1;  ///< The feature, channel or token, unless it is the whole field.
  MovementKind kind = MovementKind::other;
  std::string text;
};

/// The clearest few in each field. Examples from the distribution of the profile give none, but for
/// a chance of about 1 in 10,000, however few they are and however many features they have.
std::vector<Movement> movements(const Profile& profile, const Network& network, const Split& split);

/// The same against a checkpoint, but for what another balance of the classes explains, and for
/// fields that are like its test examples. Without a profile, only the whole `input` is compared.
std::vector<Movement> movements(const Checkpoint& checkpoint, const Dataset& data);

/// Whether the accuracy is below the saved one by more than sampling explains.
bool accuracy_fell(const Checkpoint& checkpoint, const TestResult& now);
/// Whether it is so far below that only a want of examples can keep that from showing.
bool accuracy_in_doubt(const Checkpoint& checkpoint, const TestResult& now);

/// For a fall that no distribution explains: the flipped or swapped features whose repair brings
/// the accuracy back, or else the tokens that now go with other labels.
std::vector<Movement> explain_fall(const Checkpoint& checkpoint, const Dataset& data,
                                   Predictor& predictor);

}  // namespace lockstep
