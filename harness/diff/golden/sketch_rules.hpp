// Judges a tensor against the sketch that a golden keeps. docs/dump-goldens.md has the rules.
#pragma once

#include "harness/diff/judge.hpp"

namespace lockstep {

/// As `judge_pair`, for an expected tensor that has a `sketch`.
PairVerdict judge_by_sketch(const DumpTensor& expected, const DumpTensor& actual,
                            const Tolerances& tolerances, const Circumstances& known,
                            bool find_cause, const ReadProgress& progress);

}  // namespace lockstep
