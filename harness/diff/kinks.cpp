#include "harness/diff/kinks.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <span>
#include <utility>
#include <vector>

#include "engine/base/median.hpp"
#include "harness/diff/element_reader.hpp"
#include "harness/diff/golden/sketch_errors.hpp"
#include "harness/diff/gradients.hpp"
#include "harness/diff/roles.hpp"
#include "harness/diff/value_sample.hpp"

namespace lockstep {
namespace {

/// How well switched units explain an error, in rising order.
enum class KinkFit : uint8_t { none, doubtful, good };

struct GradientChannel {
  int64_t index = 0;
  double errors = 0;  ///< Sums of squares.
  double values = 0;
  bool scaled = false;  ///< One side is the other times a factor.
  bool lost = false;    ///< One side is all zeros.
};

using GradientChannels = std::vector<GradientChannel>;

/// A sketch may hold neighbouring channels together.
GradientChannels channels_of_sketch(const TensorPair& pair, size_t axis) {
  GradientChannels channels;
  for (const SketchedChannel& each : sketched_channels(*pair.expected, *pair.actual, axis)) {
    channels.push_back({std::ssize(channels), each.errors, each.values, each.scaled, each.lost});
  }
  return channels;
}

/// Nothing if the axis has too few for a sixteenth of them, or too many to keep.
GradientChannels channels_along(const TensorPair& pair, size_t axis) {
  const Shape& shape = pair.expected->shape;
  if (shape[axis] < 16 || shape[axis] > 1 << 18) return {};
  if (pair.expected->sketch) return channels_of_sketch(pair, axis);
  const int64_t stride = strides_of(shape)[axis];
  GradientChannels channels(shape[axis]);
  std::vector<double> products(shape[axis]);
  ElementReader expected(*pair.expected);
  ElementReader actual(*pair.actual);
  for (int64_t i = 0, count = pair.expected->count(); i < count; ++i) {
    const int64_t index = i / stride % shape[axis];
    const double value = expected[i];
    const double error = actual[i] - value;
    GradientChannel& channel = channels[index];
    channel = {index, channel.errors + error * error, channel.values + value * value};
    products[index] += error * value;
  }
  for (GradientChannel& each : channels) {
    const double product = products[each.index];
    each.scaled = product * product >= (1 - 1e-4) * each.errors * each.values;
    each.lost = each.scaled && (each.values == 0 || std::abs(product / each.values + 1) < 1e-4);
  }
  return channels;
}

GradientChannel sum_of(std::span<const GradientChannel> channels) {
  GradientChannel sum;
  for (const GradientChannel& each : channels) {
    sum = {0, sum.errors + each.errors, sum.values + each.values};
  }
  return sum;
}

/// The few channels that hold 80% of the squared error, the worst first, if the others are off by
/// no more than `rest` of the tensor. Their sums are shares of the tensor's squared norm.
GradientChannels wrong_channels(GradientChannels channels, double rest) {
  if (channels.empty()) return {};
  const GradientChannel all = sum_of(channels);
  // The last channel alone is how a loop's remainder goes wrong.
  if (!std::isfinite(all.errors) || channels.back().errors > all.errors / 2) return {};
  std::ranges::sort(channels, std::greater{}, &GradientChannel::errors);
  channels.resize(std::min<size_t>(channels.size() / 16, 32));
  if (all.errors - sum_of(channels).errors > rest * rest * all.values) return {};
  while (!channels.empty() &&
         sum_of(channels).errors - channels.back().errors >= 0.8 * all.errors) {
    channels.pop_back();
  }
  // Any error is mostly in the channels that are most of the tensor.
  const GradientChannel few = sum_of(channels);
  if (few.errors < 0.8 * all.errors || few.values >= all.values / 2) return {};
  for (GradientChannel& each : channels) {
    each = {each.index, each.errors / all.values, each.values / all.values};
  }
  return channels;
}

/// Rounding by a share r switches fewer than r of the units, and so adds less than r to a
/// gradient's squared error on average. So fewer than m = r / e² channels are off by e on average,
/// and k of them are with a chance below m^k / k!.
KinkFit fit_of_chance(std::span<const GradientChannel> wrong, double rounding) {
  double chance = 1;
  for (size_t k = 1; k <= wrong.size(); ++k) {
    const double mean = rounding / wrong[k - 1].errors;
    chance = std::min(chance, std::pow(mean, double(k)) / std::tgamma(double(k) + 1));
  }
  return chance >= 1e-3 ? KinkFit::good : chance >= 1e-6 ? KinkFit::doubtful : KinkFit::none;
}

/// A switch adds one example's term to a channel's sum, which does not scale the sum. It takes all
/// of it only in a layer whose units are so seldom on that some never are.
KinkFit fit_of_pattern(const GradientChannels& channels, int64_t index, int64_t elements) {
  const GradientChannel& worst = channels[index];
  if (elements < 8 * std::ssize(channels) || worst.errors == 0 || !(worst.scaled || worst.lost)) {
    return KinkFit::good;
  }
  if (!worst.lost) return KinkFit::none;
  const auto is_dead = [](const GradientChannel& each) { return each.values + each.errors == 0; };
  return std::ranges::any_of(channels, is_dead) ? KinkFit::good : KinkFit::doubtful;
}

bool switches_in(const TensorPair& layer, size_t axis, int64_t channel) {
  const Shape& shape = layer.expected->shape;
  const int64_t stride = strides_of(shape)[axis];
  const int64_t count = layer.expected->count();
  ElementReader expected(*layer.expected);
  ElementReader actual(*layer.actual);
  for (int64_t first = channel * stride; first < count; first += shape[axis] * stride) {
    for (int64_t i = first; i < first + stride; ++i) {
      if ((expected[i] > 0) != (actual[i] > 0)) return true;
    }
  }
  return false;
}

/// If `gradient` is the one that the ReLU of `layer` lets through, whether the units that differ
/// there account for its error.
std::optional<bool> gate_explains(const TensorPair& layer, const TensorPair& gradient,
                                  double tolerance) {
  if (layer.expected->shape != gradient.expected->shape || layer.expected->sketch ||
      gradient.expected->sketch) {
    return {};
  }
  ElementReader expected_gate(*layer.expected);
  ElementReader actual_gate(*layer.actual);
  ElementReader expected(*gradient.expected);
  ElementReader actual(*gradient.actual);
  const int64_t count = layer.expected->count();
  int64_t on = 0;
  int64_t passed = 0;
  int64_t switched = 0;
  double squares = 0;
  double other_errors = 0;
  for (int64_t i = 0; i < count; ++i) {
    const bool is_on = expected_gate[i] > 0;
    if (!is_on && expected[i] != 0) return {};
    on += is_on;
    passed += expected[i] != 0;
    squares += expected[i] * expected[i];
    if (is_on != (actual_gate[i] > 0) && (actual[i] != 0) != is_on) {
      ++switched;
    } else {
      other_errors += std::pow(actual[i] - expected[i], 2);
    }
  }
  // Zeros that the gate does not account for may be a max pool's, which has kinks of its own.
  if (std::min(on, count - on) < 16 || 16 * passed < 15 * on) return {};
  return switched > 0 && other_errors <= tolerance * tolerance * squares;
}

/// The relative error of most channels, along the axis where that is least. 0 if there is none.
double usual_error_of_channels(const TensorPair& pair) {
  std::vector<double> levels;
  for (size_t axis = 0; axis < pair.expected->shape.size(); ++axis) {
    const GradientChannels channels = channels_along(pair, axis);
    std::vector<double> errors;
    for (const GradientChannel& each : channels) {
      if (each.values > 0) errors.push_back(each.errors);
    }
    if (errors.empty()) continue;
    levels.push_back(std::sqrt(median(errors) * double(errors.size()) / sum_of(channels).values));
  }
  return levels.empty() ? 0 : std::ranges::min(levels);
}

/// Weighs one failed gradient.
class KinkEvidence {
 public:
  KinkEvidence(std::span<const TensorPair> forward, const LaterPairs& later, double rounding,
               const PairVerdict& verdict)
      : forward_(forward), later_(later), rounding_(rounding), verdict_(verdict) {}

  /// What the forward pass shows beyond doubt, if anything.
  std::optional<bool> proof(const TensorPair& pair) const {
    const auto is_exact = [](const TensorPair& layer) {
      return same_values(*layer.expected, *layer.actual);
    };
    if (!forward_.empty() && std::ranges::all_of(forward_, is_exact)) return false;
    std::optional<bool> found;
    for (const TensorPair& layer : forward_) {
      const auto explains = gate_explains(layer, pair, verdict_.tolerance.norm.value_or(0));
      if (explains) found = found.value_or(false) || *explains;
    }
    return found;
  }

  KinkFit fit(const TensorPair& pair) const {
    KinkFit best = fit_at(pair, 0);
    if (best != KinkFit::good) best = std::max(best, fit_just_ahead());
    if (best == KinkFit::none) return best;
    // The unit passes its share on to the earlier layers, which a fault in this tensor would not.
    int seen = 0;
    int raised = 0;
    for (size_t steps = 1; steps <= 6 && raised < 2; ++steps) {
      const std::optional<PairVerdict> next = later_.verdict(steps);
      seen += next.has_value();
      raised += next && next->error > verdict_.error / 8 && next->error < 0.25;
    }
    if (raised < 2) {
      return seen > 3 || verdict_.error > 1.0 / 64 ? KinkFit::none : KinkFit::doubtful;
    }
    // One unit is a small part of a layer.
    return is_of_parameter(pair) && verdict_.error <= 1.0 / 24 ? best : KinkFit::doubtful;
  }

 private:
  static bool is_of_parameter(const TensorPair& pair) {
    return names_a_parameter(pair.expected->name) || is_vector(*pair.expected);
  }

  /// What the other channels may be off by. Beside a few large switches there may be many small.
  double rest() const {
    return std::max(verdict_.tolerance.norm.value_or(0), std::sqrt(rounding_));
  }

  /// For the pair that lies `steps` ahead. A parameter has its outputs on its first axis or its
  /// last.
  KinkFit fit_at(const TensorPair& pair, size_t steps) const {
    KinkFit best = KinkFit::none;
    for (size_t axis = 0; axis < pair.expected->shape.size(); ++axis) {
      const GradientChannels all = channels_along(pair, axis);
      const GradientChannels wrong = wrong_channels(all, rest());
      if (wrong.empty()) continue;
      const int64_t worst = wrong[0].index;
      const KinkFit pattern = fit_of_pattern(all, worst, pair.expected->count());
      if (!is_of_parameter(pair)) {
        // One switch may have spread over a few tokens or pixels, and a fault there looks the same.
        const GradientChannel together = sum_of(wrong);
        best = std::max(
            best, std::min({KinkFit::doubtful, pattern, fit_of_chance({&together, 1}, rounding_)}));
        continue;
      }
      KinkFit fit = std::min(pattern, fit_of_chance(wrong, rounding_));
      if (const int64_t count = std::ssize(all); count == pair.expected->shape[axis]) {
        fit = std::min(fit, fit_of_forward_pass(count, worst));
        if (is_vector(*pair.expected)) fit = std::min(fit, fit_of_weight(steps, count, worst));
      }
      best = std::max(best, fit);
    }
    return best;
  }

  /// A bias has one number for a channel, so the pattern shows only in the weight after it.
  KinkFit fit_of_weight(size_t bias, int64_t count, int64_t channel) const {
    for (size_t steps = bias + 1; steps <= bias + 2; ++steps) {
      if (!later_.verdict(steps)) continue;
      const Matching::Pair& next = later_.pair(steps);
      if (is_vector(*next.expected)) continue;
      KinkFit fit = KinkFit::good;
      for (size_t axis = 0; axis < next.expected->shape.size(); ++axis) {
        if (next.expected->shape[axis] != count) continue;
        const GradientChannels all = channels_along({next.expected, next.actual}, axis);
        const int64_t group = channel * std::ssize(all) / count;
        const GradientChannels wrong = wrong_channels(all, rest());
        if (std::ranges::find(wrong, group, &GradientChannel::index) == wrong.end()) continue;
        fit = std::min({fit, fit_of_pattern(all, group, next.expected->count()),
                        fit_of_chance(wrong, rounding_)});
      }
      return fit;
    }
    return KinkFit::good;
  }

  /// Layers of this width should show the switch. The one that has it may not have been saved.
  KinkFit fit_of_forward_pass(int64_t count, int64_t channel) const {
    KinkFit fit = KinkFit::good;
    for (const TensorPair& layer : forward_) {
      for (size_t axis = 0; axis < layer.expected->shape.size(); ++axis) {
        if (layer.expected->shape[axis] != count) continue;
        if (layer.expected->sketch || switches_in(layer, axis, channel)) return KinkFit::good;
        fit = KinkFit::doubtful;
      }
    }
    return fit;
  }

  /// A block's parameters are saved as they were declared, so its norm may come before the kink
  /// that it inherits from.
  KinkFit fit_just_ahead() const {
    if (!verdict_.diagnosis || !is_unexplained(*verdict_.diagnosis)) return KinkFit::none;
    for (size_t steps = 1; steps <= 5; ++steps) {
      const std::optional<PairVerdict> next = later_.verdict(steps);
      if (!next || next->passed) continue;
      // Had this tensor's error caused the next, that would be spread out too.
      const Matching::Pair& pair = later_.pair(steps);
      const KinkFit fit =
          next->error <= 1.0 / 8 ? fit_at({pair.expected, pair.actual}, steps) : KinkFit::none;
      if (fit != KinkFit::none) return next->error >= verdict_.error / 8 ? fit : KinkFit::none;
      if (!is_vector(*pair.expected)) break;
    }
    return KinkFit::none;
  }

  std::span<const TensorPair> forward_;
  const LaterPairs& later_;
  double rounding_;
  const PairVerdict& verdict_;
};

}  // namespace

KinkRules::KinkRules(const Matching& matching, const std::set<const DumpTensor*>& gradients) {
  if (gradients.empty()) return;
  for (const Matching::Pair& pair : matching.pairs) {
    const DumpTensor& tensor = *pair.expected;
    // A vector may be a running statistic, or another buffer.
    if (pair.actual && pair.actual->shape == tensor.shape && tensor.shape.size() > 1 &&
        tensor.count() > 1 && is_float(tensor.type) && !gradients.contains(&tensor) &&
        !may_be_fed(tensor.name, false) && !names_a_parameter(tensor.name)) {
      forward_.push_back({&tensor, pair.actual});
    }
  }
}

void KinkRules::excuse_if_kink(const TensorPair& pair, double reached, const LaterPairs& later,
                               PairVerdict& verdict) {
  const bool first = !std::exchange(any_seen_, true) && forward_.empty() && reached == 0;
  if (!verdict.is_finite_failure() || verdict.error > 1.0 / 8) return;
  // With no tensor before it, only its other channels show the rounding.
  if (first) reached = usual_error_of_channels(pair);
  // Where nothing has differed yet, no unit can have switched.
  if (reached == 0 || (first && reached > verdict.tolerance.own)) return;
  // An earlier kink has added to the gradients' error, but not to the forward pass's.
  const double rounding = rounding_.value_or(reached);
  const KinkEvidence evidence(forward_, later, rounding, verdict);
  const std::optional<bool> proof = evidence.proof(pair);
  const KinkFit fit = !proof ? evidence.fit(pair) : *proof ? KinkFit::good : KinkFit::none;
  if (fit == KinkFit::none) return;
  rounding_ = rounding;
  verdict.accept(Excuse::kink);
  verdict.faint.reset();
  // The first gradient is most often the last layer's, which no ReLU follows.
  if (fit == KinkFit::good && !first) return;
  verdict.open = {fmt::format("a few channels are off, by {} in all, as when a ReLU's unit is on "
                              "in one run only",
                              as_percentage(verdict.error)),
                  "another input would settle it: a fault stays in these channels"};
}

}  // namespace lockstep
