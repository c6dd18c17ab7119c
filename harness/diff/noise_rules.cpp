#include "harness/diff/noise_rules.hpp"

#include <algorithm>
#include <cmath>

#include "harness/diff/gradients.hpp"
#include "harness/tensors/other_files.hpp"

namespace lockstep {

std::optional<PairErrors> noise_between(const DumpTensor& expected, const DumpTensor& other,
                                        const Tolerances& tolerances,
                                        std::span<const Padding> paddings) {
  const auto errors_of = [&](const DumpTensor& a, const DumpTensor& b) {
    return judge_pair(a, b, tolerances, {}, false, unreported).errors;
  };
  std::optional<PairErrors> noise = errors_of(expected, other);
  // What a correct run leaves at the padding is no measure of the rest.
  for (const Padding& padding : paddings) {
    const auto a = without_padding(expected, padding);
    const auto b = without_padding(other, padding);
    if (!padding.certain || !a || !b) continue;
    const std::optional<PairErrors> real = errors_of(*a, *b);
    if (real && (!noise || real->norm < noise->norm)) noise = real;
  }
  if (!noise || !std::isfinite(noise->norm) || !std::isfinite(noise->element)) return {};
  return noise;
}

std::optional<PairErrors> MeasuredNoise::at(const DumpTensor& expected,
                                            const Tolerances& tolerances,
                                            std::span<const Padding> paddings) {
  const auto found = run_.find(&expected);
  if (found == run_.end()) return {};
  std::optional<PairErrors> noise = noise_between(expected, *found->second, tolerances, paddings);
  if (!noise) return {};
  // One run is one draw, which may be lucky: the more so, the fewer the elements.
  const double own = noise->norm;
  noise->norm = std::max(own, last_ / 2) * (1 + 2 / double(expected.count()));
  if (own < 0.25) last_ = own;
  return noise;
}

bool noise_could_hide_a_fault(const Circumstances& known, const Tolerance& tolerance) {
  return tolerance.measured && known.noise && known.noise->norm >= 0.25;
}

void settle_under_large_noise(const Circumstances& known, double last_scale, PairVerdict& verdict) {
  // No later tensor shows an error in a gradient, so that must be tiny too.
  const bool tiny = verdict.scale * (1 + verdict.error) <= verdict.tolerance.own * last_scale;
  if (known.gradient ? tiny : !known.result) {
    verdict.accept(Excuse::only_noise);
  } else {
    verdict.leave_open("the two correct runs differ by a quarter of it, so a fault would pass too",
                       "compare runs in a wider type");
  }
}

void excuse_if_only_noise(const DumpTensor& expected, bool gradient, double last_scale,
                          const LaterPairs& later, PairVerdict& verdict) {
  if (!verdict.is_finite_failure() || !(verdict.error > 0.25) || !verdict.worst) return;
  // Two runs' noise is unrelated.
  if (expected.count() >= 8 && std::abs(verdict.correlation) > 0.9) return;
  const double size = verdict.scale > 0 ? verdict.scale * (1 + verdict.error)
                                        : double(std::abs(verdict.worst->actual));
  const double own = verdict.tolerance.own;
  if (last_scale > 0 && size > own * last_scale) return;
  double around = last_scale;
  for (size_t steps = 1; steps <= 2; ++steps) {
    const std::optional<PairVerdict> next = later.verdict(steps);
    if (!next || next->scale == 0) continue;
    around = around > 0 ? std::min(around, next->scale) : next->scale;
    break;
  }
  if (size > own * around) return;
  // A bias's gradient is a plain sum, which a norm or a softmax makes cancel. Another tensor may be
  // small in earnest.
  const bool cancels =
      formats::has_word(expected.name, "bias") || (gradient && is_vector(expected));
  const bool tiny = verdict.scale <= 0x1p-16 * around;
  if (cancels && tiny) {
    verdict.accept(Excuse::only_noise);
  } else if (verdict.error > 1 && (gradient || cancels || tiny)) {
    verdict.accept(Excuse::only_noise);
    verdict.open = {
        "the two sides are unrelated, but both are as small as their neighbours' rounding",
        "a reference run in f64 would show whether it should be zero; if so, leave it "
        "out with `NAME = -` in a --map file"};
  }
}

}  // namespace lockstep
