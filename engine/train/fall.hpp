// Whether a model does worse on its test examples than when it was saved, and why.
#pragma once

#include "engine/train/movement.hpp"
#include "engine/train/predictor.hpp"

namespace lockstep {

/// Whether the accuracy is below the saved one by more than sampling explains. In regression,
/// whether the errors are larger.
bool accuracy_fell(const Checkpoint& checkpoint, const TestResult& now);
/// Whether it is so far below that only a want of examples can keep that from showing.
bool accuracy_in_doubt(const Checkpoint& checkpoint, const TestResult& now);

/// For a fall that no distribution explains: the flipped or swapped features whose repair brings
/// the accuracy back, or else the tokens that now go with other labels.
std::vector<Movement> explain_fall(const Checkpoint& checkpoint, const Dataset& data,
                                   Predictor& predictor);

}  // namespace lockstep
