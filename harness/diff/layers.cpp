#include "harness/diff/layers.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <string>
#include <utility>

#include "harness/diff/later_pairs.hpp"
#include "harness/diff/quantised.hpp"
#include "harness/diff/roles.hpp"
#include "harness/diff/sinusoids.hpp"
#include "harness/tensors/other_files.hpp"

namespace lockstep {
namespace {

Diagnosis layout_alone(const DumpTensor& expected, const DumpTensor& actual,
                       const std::string& how) {
  const std::string shapes = fmt::format("the shape is {}, not {}, but ", to_string(actual.shape),
                                         to_string(expected.shape));
  return {Cause::layout,
          fmt::format("{}the values agree {}", expected.shape == actual.shape ? "" : shapes, how),
          "look for a transpose or a reshape that one side lacks, as between NCHW and NHWC; if it "
          "is meant, pass --any-layout"};
}

}  // namespace

LayerJudge::LayerJudge(const Matching& matching, LayerOptions options)
    : matching_(matching),
      options_(std::move(options)),
      tolerances_(options_.tolerance),
      noise_(options_.noise),
      kinks_(matching, options_.gradients) {
  for (size_t i = 0; i < matching.pairs.size(); ++i) {
    const auto& pair = matching.pairs[i];
    // A loss after it would not show an error in a small part of it.
    if (pair.actual && pair.expected->count() > 1 && !pair.expected->attribute &&
        !may_be_fed(pair.expected->name, false) && !options_.gradients.contains(pair.expected)) {
      last_computed_ = i;
    }
  }
}

PairVerdict LayerJudge::judge(size_t index, const ReadProgress& progress) {
  const bool diverged = diverged_;
  PairVerdict verdict = judge_as_paired(index, progress);
  const Matching::Pair& pair = matching_.pairs[index];
  if (!pair.tentative || verdict.passed) return verdict;
  diverged_ = diverged;
  verdict.excuse = Excuse::none;
  verdict.leave_open(
      fmt::format("it differs from {}, which may be the same result under another name",
                  pair.actual->name),
      "pair the two in a --map file, or else leave one out there with `NAME = -`");
  return verdict;
}

PairVerdict LayerJudge::judge_as_paired(size_t index, const ReadProgress& progress) {
  const DumpTensor& expected = *matching_.pairs[index].expected;
  const DumpTensor& actual = *matching_.pairs[index].actual;
  if (is_judged_by_steps(expected, actual, options_.tolerance)) {
    return judge_by_steps(expected, actual, progress);
  }
  Sides sides{index, &expected, &actual, {options_.gradients.contains(&expected)}};
  sides.known.may_follow_logits = last_logits_ == expected.shape;
  sides.known.result =
      !sides.known.gradient &&
      (index >= last_computed_ || matching_.order_is_guess || names_an_output(expected.name));
  // A kink in one run says nothing of the other's.
  if (!kinks_.any_found()) sides.known.noise = noise_.at(expected, tolerances_, options_.paddings);
  PairVerdict verdict = compare(sides, progress);
  seen_.push_back({sides.expected, sides.actual});
  // What has a known cause is no noise, however evenly it is spread.
  if (options_.stored_noise.measuring && !diverged_) find_porting_cause(sides, verdict);
  options_.stored_noise.reconsider(*sides.expected, *sides.actual, tolerances_, sides.known,
                                   verdict);

  const LaterPairs later(matching_, index, tolerances_);
  excuse_if_only_noise(*sides.expected, sides.known.gradient, last_scale_, later, verdict);
  if (sides.known.gradient) {
    kinks_.excuse_if_kink(seen_.back(), tolerances_.reached(verdict.tolerance, true), later,
                          verdict);
  } else if (!diverged_) {
    excuse_if_rounded_angles(seen_.back(), verdict);
  }
  if (verdict.excuse == Excuse::kink) tolerances_.record_kink(verdict.tolerance);
  if (verdict.excuse == Excuse::none || verdict.excuse == Excuse::padding) {
    excuse_if_narrower(sides, verdict);
    if (!diverged_ && verdict.open.empty()) find_porting_cause(sides, verdict);
    note_what_is_open(sides, verdict);
  }
  learn_from(sides, verdict);
  settle_layout(sides, actual, verdict);
  return verdict;
}

void LayerJudge::learn_from(const Sides& sides, const PairVerdict& verdict) {
  const DumpTensor& expected = *sides.expected;
  diverged_ = diverged_ || !verdict.passed;
  last_logits_ = verdict.probabilities ? std::nullopt : std::optional(expected.shape);
  if (verdict.excuse == Excuse::only_noise || !verdict.tolerance.norm) return;
  if (expected.count() > 1) last_scale_ = verdict.scale;
  if (!verdict.passed || !verdict.errors) return;
  const bool computed = !may_be_fed(expected.name, expected.count() == 1);
  tolerances_.record(verdict.tolerance, *verdict.errors, sides.known.gradient, computed);
  const std::string& type = verdict.tolerance.arithmetic;
  if (computed && !names_a_parameter(expected.name) && (type == "f16" || type == "bf16")) {
    narrower_ = parse_precision(type);
  }
}

void LayerJudge::settle_layout(const Sides& sides, const DumpTensor& actual,
                               PairVerdict& verdict) const {
  if (!verdict.passed) return;
  if (!options_.any_layout) {
    if (verdict.layout.empty()) return;
    verdict.passed = false;
    verdict.excuse = Excuse::layout;
    verdict.diagnosis = layout_alone(*sides.expected, actual, verdict.layout);
  } else if (!sides.layout_doubt.empty()) {
    verdict.leave_open(
        fmt::format("its values agree {}, but {}", verdict.layout, sides.layout_doubt),
        "if that is meant, save it in the expected layout");
  } else if (verdict.layout.empty() && layouts_.would_hide_in(actual.shape)) {
    verdict.leave_open(
        "it is not transposed as the earlier tensors are, which its shape would hide",
        "if that is meant, compare it in a run of its own");
  }
}

PairVerdict LayerJudge::compare(Sides& sides, const ReadProgress& progress) {
  const DumpTensor& expected = *sides.expected;
  const auto judge_now = [&](const ReadProgress& told) {
    return judge_pair(expected, *sides.actual, tolerances_, sides.known, !diverged_, told);
  };
  const bool same_shape = have_same_shape(expected, *sides.actual);
  PairVerdict verdict;
  if (same_shape) verdict = judge_now(progress);
  if (verdict.passed) return verdict;
  std::optional<Rearranged> moved = layouts_.find(expected, *sides.actual);
  if (moved) {
    sides.actual = keep(std::move(moved->tensor));
    sides.layout_doubt = moved->doubt;
  }
  if (moved || !same_shape) verdict = judge_now(same_shape ? unreported : progress);
  // A port writes its masks with its own type's lowest number. In a result, that is a value.
  if (const auto& worst = verdict.worst;
      !verdict.passed && worst && are_both_lowest(double(worst->expected), double(worst->actual)) &&
      (!sides.known.result || formats::has_word(expected.name, "mask"))) {
    sides.known.lowest_alike = true;
    verdict = judge_now(unreported);
  }
  if (!verdict.passed && verdict.same_shape) {
    verdict = compare_real_positions(sides, std::move(verdict));
  }
  if (moved) verdict.layout = moved->how;
  return verdict;
}

PairVerdict LayerJudge::compare_real_positions(Sides& sides, PairVerdict whole) {
  for (const Padding& padding : options_.paddings) {
    std::optional<DumpTensor> expected = without_padding(*sides.expected, padding);
    std::optional<DumpTensor> actual = without_padding(*sides.actual, padding);
    if (!expected || !actual) continue;
    Sides real{sides.index, &*expected, &*actual, sides.known};
    PairVerdict verdict = rejudge(real, padding.certain && !diverged_);
    if (!padding.certain && verdict.passed && whole.diagnosis) {
      whole.diagnosis = {
          Cause::mask,
          fmt::format("only the positions that {} may mark as padding differ", padding.mask),
          "if they are padding, save that mask alone in the expected dump, as attention_mask with "
          "0 for padding",
          whole.diagnosis->map};
    }
    const bool better = verdict.passed || verdict.used < whole.used / 2;
    if (!padding.certain || !better) continue;
    sides.expected = keep(std::move(*expected));
    sides.actual = keep(std::move(*actual));
    verdict.padding = padding.mask;
    if (verdict.passed) verdict.excuse = Excuse::padding;
    return verdict;
  }
  return whole;
}

PairVerdict LayerJudge::rejudge(const Sides& sides, bool find_cause) const {
  return judge_pair(*sides.expected, *sides.actual, tolerances_, sides.known, find_cause,
                    unreported);
}

/// Frameworks widen a 16-bit model's logits or loss, which takes none of their error away.
void LayerJudge::excuse_if_narrower(const Sides& sides, PairVerdict& verdict) const {
  if (!narrower_ || tolerances_.declared() || !verdict.is_finite_failure()) return;
  if (verdict.tolerance.arithmetic != "f32" && verdict.tolerance.arithmetic != "f64") return;
  const PairVerdict narrow =
      judge_pair(*sides.expected, *sides.actual, tolerances_.assuming(*narrower_), sides.known,
                 false, unreported);
  if (!narrow.passed) return;
  verdict.errors.reset();
  verdict.leave_open(
      fmt::format("its error is too large for {}, but not for the {} of earlier layers",
                  verdict.tolerance.basis, narrower_->name()),
      fmt::format("if the model computes in that, pass --precision {}", narrower_->name()));
}

void LayerJudge::find_porting_cause(const Sides& sides, PairVerdict& verdict) const {
  const size_t index = seen_.size() - 1;
  const auto& noise = sides.known.noise;
  std::optional<Diagnosis> found;
  if (sides.known.gradient || verdict.sketched) return;
  if (!verdict.passed && verdict.diagnosis && verdict.diagnosis->cause != Cause::mask) {
    found = porting_cause(seen_, index,
                          verdict.tolerance.measured && noise
                              ? noise->norm
                              : tolerances_.reached(verdict.tolerance, false));
    if (found) found->map = verdict.diagnosis->map;
  } else if (verdict.passed && verdict.error > 0 && verdict.tolerance.norm) {
    // The user's own tolerance has no norm, and is the whole test.
    if (matching_.order_is_guess) {
      // Sorted names may put an activation before its input.
      const size_t first = index - std::min<size_t>(index, 24);
      std::vector<TensorPair> around(seen_.begin() + int64_t(first), seen_.end());
      const size_t end = std::min(matching_.pairs.size(), sides.index + 3);
      for (size_t i = sides.index + 1; i < end; ++i) {
        around.push_back({matching_.pairs[i].expected, matching_.pairs[i].actual});
      }
      found = different_formulas(around, index - first);
    } else {
      found = different_formulas(seen_, index);
    }
  }
  if (!found) return;
  verdict.passed = verdict.doubtful = false;
  verdict.diagnosis = std::move(found);
}

void LayerJudge::note_what_is_open(const Sides& sides, PairVerdict& verdict) const {
  const Tolerance& tolerance = verdict.tolerance;
  const std::string error = as_percentage(verdict.error);
  if (!verdict.open.empty()) return;
  if (!verdict.passed && verdict.doubtful && !diverged_) {
    verdict.leave_open(
        fmt::format("it is off by {}, which is {:.2g} times the tolerance and has no pattern: "
                    "rounding, or a small fault",
                    error, verdict.used),
        which_run_settles(tolerance));
  } else if (!verdict.passed) {
    if (verdict.diagnosis && is_unexplained(*verdict.diagnosis) && tolerance.norm &&
        !sides.known.gradient && names_a_parameter(sides.expected->name)) {
      std::string& advice = verdict.diagnosis->advice;
      advice +=
          fmt::format("{}if these are gradients, pass --gradients", advice.empty() ? "" : "; ");
    }
  } else if (noise_could_hide_a_fault(sides.known, tolerance)) {
    settle_under_large_noise(sides.known, last_scale_, verdict);
  } else if (verdict.errors && verdict.error > tolerance.ceiling) {
    verdict.leave_open(
        fmt::format("the error has grown from layer to layer to over {}, where it could hide "
                    "a fault",
                    as_percentage(tolerance.ceiling)),
        which_run_settles(tolerance));
  } else if (verdict.faint && verdict.suspicion >= Suspicion::unsettled && sides.known.result) {
    verdict.leave_open(verdict.faint->describe() + ", which the rest's rounding may explain",
                       which_run_settles(tolerance));
  } else if (verdict.faint && verdict.faint->error < gross_error) {
    verdict.faint.reset();
  }
}

std::string LayerJudge::which_run_settles(const Tolerance& tolerance) const {
  if (!options_.noise.empty()) return "runs on another input, or in a wider type, would settle it";
  const std::string& type = tolerance.arithmetic;
  return fmt::format(
      "a second correct run would settle it: dump the reference model in {}{}, and pass that with "
      "--noise",
      type, type == "f32" || type == "f64" ? " with other kernels" : "");
}

const DumpTensor* LayerJudge::keep(DumpTensor view) {
  return &views_.emplace_back(std::move(view));
}

}  // namespace lockstep
