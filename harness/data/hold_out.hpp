// Keeping the examples that a model is tested on apart from those that it is trained on.
#pragma once

#include "engine/train/dataset.hpp"

namespace lockstep {

/// Gives `data` a fifth of `whole` to test on, and the rest to train on. For a `test_only` of
/// another file than the one that was split, it gets all that the saved model has not seen.
void hold_out(Split whole, bool test_only, Dataset& data);

/// Adds them to those that the preparation has `seen`.
void remember_training_examples(Dataset& data);

/// Takes those out of the test examples, unless they may just be common ones, or are all.
void leave_out_seen(Dataset& data);

}  // namespace lockstep
