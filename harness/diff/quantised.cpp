// Rounding to a step s leaves an error of s / sqrt(12), called the noise here. Every error is taken
// in units of its own group's noise, so a large group hides nothing in a small one.

#include "harness/diff/quantised.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "harness/tensors/tensor_reader.hpp"

namespace lockstep {
namespace {

constexpr int64_t quantised_run = 256;  // a whole number of every type's blocks
constexpr int64_t finest_group = 16;

double largest_finite(std::span<const double> values) {
  double largest = 0;
  for (const double x : values) {
    largest = std::max(largest, std::abs(x) < HUGE_VAL ? std::abs(x) : 0);
  }
  return largest;
}

/// Sums over elements, in units of their noise.
struct NoiseSums {
  double count = 0;
  double errors = 0;  ///< Squared, as are the values.
  double values = 0;
  double products = 0;
  double clipped = 0;  ///< The most that clipping can add to the products.

  void add(const NoiseSums& more) {
    *this = {count + more.count, errors + more.errors, values + more.values,
             products + more.products, clipped + more.clipped};
  }

  /// A search for the best scale may trade some elements' errors for others', more so among few.
  double allowed_noise() const { return std::sqrt(1.75 + 20 / std::sqrt(std::max(count, 1.0))); }
  double noise() const { return std::sqrt(errors / std::max(count, 1.0)); }
  double noise_used() const { return noise() / allowed_noise(); }

  /// A fitted scale shrinks the values a little. The rest of the errors cancel in a common factor.
  double gain_used() const {
    const double allowed = (0.3 * std::sqrt(count) + 5) * std::sqrt(values) + clipped;
    return values > 0 ? std::abs(products) / allowed : 0;
  }

  /// A common factor that is nearly all of the error may be no more than a float's rounding.
  double pure_gain_used() const {
    return products * products > 0.8 * errors * values ? std::abs(products) / values / 0x1p-8 : 0;
  }
};

/// What one group of the original may lose.
struct GroupLimits {
  double step = 0;
  double largest = 0;  ///< Its largest magnitude, if the levels end short of that.
  double element = 0;  ///< The largest correct error.
};

using GroupValues = std::array<double, finest_group>;

double sum_of_squares(const GroupValues& values) {
  return std::inner_product(values.begin(), values.end(), values.begin(), 0.0);
}

/// The errors that are left if the rounded values get the scale and offset that suit them best.
/// Empty if those are far off, or leave more than `rough` and a twentieth of the variance.
std::optional<GroupValues> errors_after_refit(std::span<const double> original,
                                              std::span<const double> rounded, double rough) {
  const double original_mean = std::reduce(original.begin(), original.end()) / finest_group;
  const double rounded_mean = std::reduce(rounded.begin(), rounded.end()) / finest_group;
  double squares = 0;
  double products = 0;
  for (size_t i = 0; i < finest_group; ++i) {
    squares += (rounded[i] - rounded_mean) * (rounded[i] - rounded_mean);
    products += (rounded[i] - rounded_mean) * (original[i] - original_mean);
  }
  const double gain = products / squares;
  if (!std::isfinite(gain) || gain < 0.125 || gain > 8) return {};
  GroupValues errors;
  for (size_t i = 0; i < finest_group; ++i) {
    errors[i] = gain * (rounded[i] - rounded_mean) - (original[i] - original_mean);
  }
  if (sum_of_squares(errors) > std::max(rough, gain * products / 19)) return {};
  return errors;
}

/// Floats that lie on the type's levels are a decoded copy, and have no rounding to excuse them.
struct CopyEvidence {
  int64_t equal = 0;  ///< Groups, but for those of one value, which any type can store.
  int64_t unequal = 0;
  int64_t first_unequal = -1;

  bool shows_a_fault() const { return unequal > 0 && equal > unequal; }
};

class StepScan {
 public:
  StepScan(const DumpTensor& expected, const DumpTensor& actual)
      : sides_{&expected, &actual}, original_(actual.quantised ? 0 : 1) {}

  void read(const ReadProgress& progress) {
    constexpr int64_t piece = 32 * quantised_run;
    const int64_t count = sides_[0]->count();
    std::array readers{TensorReader(*sides_[0]), TensorReader(*sides_[1])};
    for (first_ = 0; first_ < count; first_ += piece) {
      const int64_t size = std::min(piece, count - first_);
      for (size_t side = 0; side < 2; ++side) {
        values_[side].resize(size);
        readers[side].read(first_, values_[side]);
      }
      peaks_.resize(size / finest_group);
      for (size_t i = 0; i < peaks_.size(); ++i) {
        const auto peak_in = [&](size_t side) {
          return largest_finite(std::span(values_[side]).subspan(i * finest_group, finest_group));
        };
        // Of two quantised sides, either may have lost a faint group.
        peaks_[i] = std::max(peak_in(original_), sides_[original_]->quantised ? peak_in(1) : 0);
      }
      for (int64_t at = 0; at < size; at += quantised_run) {
        add_run(at, std::min(at + quantised_run, size));
      }
      progress(size);
    }
  }

  PairVerdict conclude() const {
    const double norm = std::sqrt(std::max(squares_, 1e-300));
    PairVerdict verdict;
    verdict.same_shape = true;
    verdict.tolerance.basis = type_names();
    verdict.tolerance.norm =
        std::min(most_lost, total_.allowed_noise() * std::sqrt(noise_squares_) / norm);
    verdict.tolerance.element =
        worst_.used > 0 ? worst_limit_ / std::max(std::abs(double(worst_.expected)), rms(squares_))
                        : 0;
    verdict.error = std::sqrt(error_squares_) / norm;
    verdict.wrong = wrong_;
    verdict.used = std::max({total_.noise_used(), roughest_.noise_used(), total_.gain_used(),
                             worst_.used, verdict.error / most_lost, total_.pure_gain_used(),
                             copy_.shows_a_fault() ? 1 + double(copy_.unequal) : 0});
    verdict.passed = verdict.used <= 1;
    if (lost_ > 0 && is_mostly_lost(lost_, int64_t(total_.count))) {
      verdict.agreement = Agreement::not_numbers;
    }
    if (worst_.used > 0) verdict.worst = worst_;
    if (verdict.worst) verdict.worst->position = position_of(worst_index_, sides_[0]->shape);
    if (!verdict.passed) verdict.diagnosis = explain(verdict);
    return verdict;
  }

 private:
  /// Of its norm. A tensor that underflows its type as a whole has been lost, not rounded.
  static constexpr double most_lost = 0.7;
  /// Among a run's 16 groups, so that a whole row with a wrong factor still fails.
  static constexpr int most_refits = 8;

  double rms(double squares) const { return std::sqrt(squares / double(sides_[0]->count())); }

  std::string type_names() const {
    const Quantisation* left = sides_[0]->quantised;
    const Quantisation* right = sides_[1]->quantised;
    if (left && right && left != right) {
      return fmt::format("{} against {}", left->name, right->name);
    }
    return std::string((left ? left : right)->name);
  }

  /// The largest magnitude among the `size` aligned elements that hold the one `at`.
  double peak(int64_t at, int64_t size) const {
    const auto first = peaks_.begin() + at / size * size / finest_group;
    return *std::max_element(first, first + size / finest_group);
  }

  GroupLimits limits_at(int64_t at) const {
    GroupLimits limits;
    double squares = 0;
    for (const DumpTensor* side : sides_) {
      const Quantisation* type = side->quantised;
      if (!type) {
        // The other side may have been made from a wider copy of this one.
        const double step = std::ldexp(peak(at, finest_group), 1 - info(side->type).precision);
        squares += step * step;
        limits.element += step;
        continue;
      }
      const double largest = peak(at, type->group);
      const double block = peak(at, type->block);
      const double own = largest / type->steps;
      const double scale = type->scale_steps > 0 ? block / type->scale_steps : 0;
      const double underflow = std::min(4 * block, type->underflow);
      const double square = own * own + scale * scale + underflow * underflow;
      squares += square;
      if (type->ends_short) limits.largest = std::max(limits.largest, largest);
      limits.element += std::sqrt(square) + (type->may_clip ? largest : 0);
    }
    limits.step = std::sqrt(squares);
    return limits;
  }

  std::span<const double> group_at(size_t side, int64_t first) const {
    return std::span(values_[side]).subspan(first, finest_group);
  }

  /// An importance matrix lets one column decide its group's scale, at the cost of the rest.
  bool refit(int64_t first, double step, GroupValues& errors) const {
    const double rough = 3 * finest_group * step * step / 12;
    if (!has_imatrix_ || sum_of_squares(errors) <= rough) return false;
    const auto left =
        errors_after_refit(group_at(original_, first), group_at(1 - original_, first), rough);
    if (!left) return false;
    errors = *left;
    return true;
  }

  void weigh_copy(int64_t first, const GroupValues& errors) {
    const DumpTensor& floats = *sides_[original_];
    const std::span values = group_at(original_, first);
    if (floats.quantised || std::ranges::count(values, values[0]) == finest_group) return;
    // Weights that were trained on the levels still lose the last bits of their scales.
    const double slack = 0x1p-10 + std::ldexp(1.0, -info(floats.type).precision);
    const double limit = 2 * slack * peak(first, sides_[1 - original_]->quantised->group);
    const auto is_equal = [&](double error, double x) {
      return std::abs(error) <= slack * std::abs(x);
    };
    if (std::ranges::equal(errors, values, is_equal)) {
      ++copy_.equal;
    } else if (largest_finite(errors) > limit && copy_.unequal++ == 0) {
      copy_.first_unequal = first_ + first;
    }
  }

  void add_run(int64_t first, int64_t end) {
    NoiseSums run;
    int refits = 0;
    for (int64_t at = first; at < end; at += finest_group) {
      const GroupLimits limits = limits_at(at);
      GroupValues errors;
      std::ranges::transform(group_at(1 - original_, at), group_at(original_, at), errors.begin(),
                             std::minus());
      weigh_copy(at, errors);
      const bool refitted = refits < most_refits && refit(at, limits.step, errors);
      refits += int(refitted);
      add_group(at, limits, errors, refitted, run);
    }
    if (run.noise_used() > roughest_.noise_used()) {
      std::tie(roughest_, roughest_first_) = std::pair(run, first_ + first);
    }
    total_.add(run);
  }

  void add_group(int64_t first, const GroupLimits& limits, const GroupValues& errors, bool refitted,
                 NoiseSums& sums) {
    // A quantiser may give up a few elements, so none counts for more.
    constexpr double most = 6;
    const double noise = limits.step / std::sqrt(12.0);
    // The levels end a step short on one side, which costs the values that rival the largest.
    const double edge = limits.largest > 0 ? limits.largest - limits.step / 2 : HUGE_VAL;
    const std::span original = group_at(original_, first);
    const bool crowded =
        std::ranges::count_if(original, [&](double x) { return std::abs(x) > edge; }) > 2;
    const double unit = noise > 0 ? 1 / noise : 0;
    for (int64_t i = first; i < first + finest_group; ++i) {
      const double x = values_[original_][i];
      const double error = errors[i - first];
      const bool ordinary = std::abs(error) <= std::min(worst_.used * limits.element, limits.step);
      if (!ordinary && !refitted) note(i, limits);
      if (!std::isfinite(error)) continue;
      const bool at_edge = crowded && std::abs(x) > edge;
      const double z = std::clamp(error * unit, -most, most);
      const double u = x * unit;
      sums.errors += at_edge ? z * z / 6 : z * z;
      sums.values += u * u;
      sums.products += z * u;
      sums.clipped += at_edge ? 3 * std::abs(u) : 0;
      sums.count += double(noise > 0);
      squares_ += x * x;
      const double whole_error = values_[1 - original_][i] - x;
      error_squares_ += whole_error * whole_error;
    }
    noise_squares_ += finest_group * noise * noise;
  }

  void note(int64_t i, const GroupLimits& limits) {
    const ElementPair element{first_ + i, values_[0][i], values_[1][i], limits.step};
    lost_ += int64_t(!element.finite());
    if (same_number(element.expected, element.actual)) return;
    if (element.wrong()) past_a_step_.offer(element);
    const double used = element.finite() ? std::abs(element.error()) / limits.element : HUGE_VAL;
    wrong_ += int64_t(used > 1);
    if (used <= worst_.used) return;
    worst_ = {{}, element.expected, element.actual, used};
    worst_index_ = element.index;
    worst_limit_ = limits.element;
  }

  Diagnosis explain(const PairVerdict& verdict) const {
    std::array readers{TensorReader(*sides_[0]), TensorReader(*sides_[1])};
    Evidence evidence;
    evidence.shape = evidence.actual_shape = sides_[0]->shape;
    evidence.expected = std::bind_front(&TensorReader::read, readers.data());
    evidence.actual = std::bind_front(&TensorReader::read, &readers[1]);
    evidence.wrong = past_a_step_.offered();
    evidence.examples = past_a_step_.kept();
    evidence.tolerance = [step = 2 * std::sqrt(12.0) * rms(noise_squares_)](int64_t, double) {
      return step;
    };
    // The signatures take the rounding for a fault's own error, unless the fault is far larger.
    if (roughest_.noise() > 4 || std::isinf(verdict.used)) {
      Diagnosis found = diagnose(evidence);
      if (found.cause != Cause::unknown && found.cause != Cause::precision) return found;
    }
    const std::string types = type_names();
    if ((total_.gain_used() > 1 || total_.pure_gain_used() > 1) &&
        total_.products * total_.products > 0.25 * total_.errors * total_.values &&
        total_.noise() < 4) {
      const double gain = 1 + total_.products / total_.values;
      return {Cause::scale,
              fmt::format(
                  "the values are about {:.3g} times the expected ones, which {} does not explain",
                  original_ == 0 ? gain : 1 / gain, types),
              "look for a factor that the conversion folded into this tensor"};
    }
    if (copy_.shows_a_fault()) {
      return {Cause::unknown,
              fmt::format("the floats are a decoded copy of the {} values, but for {} of {} "
                          "groups, the first at {}",
                          types, copy_.unequal, sides_[0]->count() / finest_group,
                          to_string(position_of(copy_.first_unequal, sides_[0]->shape)))};
    }
    if (total_.noise_used() > 1 || verdict.error > most_lost) {
      return {
          Cause::unknown,
          fmt::format("the error is {:.2g} of the norm, and rounding to {} gives about {:.2g}",
                      verdict.error, types, std::sqrt(noise_squares_ / std::max(squares_, 1e-300))),
          "check that it was quantised from these weights, and only once"};
    }
    const int64_t at = roughest_.noise_used() > 1 ? roughest_first_ : worst_index_;
    return {Cause::unknown,
            fmt::format("the values near {} differ by more than rounding to {} explains",
                        to_string(position_of(at, sides_[0]->shape)), types)};
  }

  std::array<const DumpTensor*, 2> sides_;
  size_t original_;  ///< The side of floats, whose magnitudes gave the steps.
  int64_t first_ = 0;
  std::array<std::vector<double>, 2> values_;
  std::vector<double> peaks_;

  bool has_imatrix_ = sides_[0]->has_imatrix || sides_[1]->has_imatrix;
  CopyEvidence copy_;
  NoiseSums total_;
  NoiseSums roughest_;
  int64_t roughest_first_ = 0;
  double squares_ = 0;
  double error_squares_ = 0;
  double noise_squares_ = 0;
  int64_t lost_ = 0;
  int64_t wrong_ = 0;
  Examples past_a_step_;
  WorstElement worst_;
  int64_t worst_index_ = 0;
  double worst_limit_ = 0;
};

}  // namespace

bool is_judged_by_steps(const DumpTensor& expected, const DumpTensor& actual,
                        const ToleranceOverrides& overrides) {
  return (expected.quantised || actual.quantised) && is_float(expected.type) &&
         is_float(actual.type) && expected.shape == actual.shape && expected.count() > 0 &&
         !overrides.exact && !overrides.rtol && !overrides.atol && !expected.sketch;
}

PairVerdict judge_by_steps(const DumpTensor& expected, const DumpTensor& actual,
                           const ReadProgress& progress) {
  StepScan scan(expected, actual);
  scan.read(progress);
  return scan.conclude();
}

}  // namespace lockstep
