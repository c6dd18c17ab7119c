#include "harness/diff/sinusoids.hpp"

#include <algorithm>
#include <cmath>
#include <vector>

#include "harness/diff/element_reader.hpp"

namespace lockstep {
namespace {

// The angles of fewer positions round by less than any tensor may be off.
constexpr int64_t fewest_positions = 128;
constexpr int64_t most_sinusoids = 1 << 16;

/// One column. A sinusoid of frequency w has x[p-1] - 2 x[p] + x[p+1] = -4 sin²(w/2) x[p].
class Sinusoid {
 public:
  void add(double next) {
    if (++count_ > 2) {
      const double bend = before_ - 2 * last_ + next;
      squares_ += last_ * last_;
      products_ += last_ * bend;
      bends_ += bend * bend;
    }
    before_ = last_;
    last_ = next;
    amplitude_ = std::max(amplitude_, std::abs(next));
  }

  /// Returns whether it is one. `rounding` is that of a value, and `roundoff` that of an angle.
  bool fit(double rounding, double roundoff) {
    const double slope = squares_ > 0 ? products_ / squares_ : 0;
    const double frequency = 2 * std::asin(std::sqrt(std::clamp(-slope / 4, 0.0, 1.0)));
    // Each side rounds the frequency and the angle, and before them the exponent, whose error the
    // power magnifies by the frequency's logarithm.
    const double roundings = frequency > 0 ? 4 + 4 * std::abs(std::log(frequency)) : 0;
    at_start_ = amplitude_ * rounding;
    per_position_ = amplitude_ * roundings * roundoff * frequency;
    const double misfit = std::sqrt(std::max(0.0, bends_ - slope * products_) / double(count_));
    // The last term is what these sums lose.
    return misfit <= 2 * tolerance(count_) + 0x1p-20 * amplitude_;
  }

  double tolerance(int64_t position) const { return at_start_ + per_position_ * double(position); }

 private:
  int64_t count_ = 0;
  double before_ = 0;
  double last_ = 0;
  double squares_ = 0;
  double products_ = 0;
  double bends_ = 0;
  double amplitude_ = 0;
  double at_start_ = 0;
  double per_position_ = 0;
};

/// The largest share of its tolerance that an element uses, if the positions lie along `axis`.
double used_by_angles(const TensorPair& pair, size_t axis, const Tolerance& tolerance) {
  const int64_t count = pair.expected->count();
  const int64_t positions = pair.expected->shape[axis];
  const int64_t inner = strides_of(pair.expected->shape)[axis];
  if (positions < fewest_positions || count / positions > most_sinusoids) return HUGE_VAL;
  std::vector<Sinusoid> columns(count / positions);
  const auto column_of = [&](int64_t i) -> Sinusoid& {
    return columns[i / (inner * positions) * inner + i % inner];
  };
  ElementReader expected(*pair.expected);
  ElementReader actual(*pair.actual);
  for (int64_t i = 0; i < count; ++i) column_of(i).add(expected[i]);
  // Angles that are kept in 16 bits are a fault, whatever the table is stored in.
  const double roundoff = tolerance.arithmetic == "f64" ? 0x1p-53 : 0x1p-24;
  for (Sinusoid& column : columns) {
    if (!column.fit(tolerance.own / 2, roundoff)) return HUGE_VAL;
  }
  double used = 0;
  for (int64_t i = 0; i < count && used <= 1; ++i) {
    const double error = std::abs(actual[i] - expected[i]);
    if (std::isnan(error)) return HUGE_VAL;
    if (error > 0) used = std::max(used, error / column_of(i).tolerance(i / inner % positions));
  }
  return used;
}

}  // namespace

void excuse_if_rounded_angles(const TensorPair& pair, PairVerdict& verdict) {
  if (!verdict.is_finite_failure() || verdict.sketched || verdict.error > 1.0 / 16) return;
  for (size_t axis = 0; axis < pair.expected->shape.size(); ++axis) {
    const double used = used_by_angles(pair, axis, verdict.tolerance);
    if (!(used <= 1)) continue;
    verdict.accept(Excuse::rounded_angles);
    verdict.used = used;
    verdict.wrong = 0;
    verdict.doubtful = false;
    verdict.faint.reset();
    return;
  }
}

}  // namespace lockstep
