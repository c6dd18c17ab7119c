// What a sketch can say of why a tensor fails.
#pragma once

#include "harness/diff/golden/sketch_errors.hpp"

namespace lockstep {

/// Nothing, unless one bucket of some partition holds nearly all of it.
std::optional<Diagnosis> where_the_error_lies(const SketchErrors& errors);

/// For tensors whose NaNs, infinities or fillers lie in different places.
Diagnosis diagnose_others(const SketchErrors& errors);

/// `tolerances` has one for each exact sample. It gives `unknown` rather than a guess.
Diagnosis diagnose_sketch(const SketchErrors& errors, std::span<const double> tolerances);

}  // namespace lockstep
