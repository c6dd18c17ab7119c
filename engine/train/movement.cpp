#include "engine/train/movement.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "engine/train/surprise.hpp"

namespace lockstep {
namespace {

/// For a whole field, and for the balance of the classes. Both are bounds, and the real rates are
/// lower.
constexpr double false_movement = 1e-4;
constexpr double false_imbalance = 1e-3;
/// Cohen's h for a small effect, such as 50% against 60%. Real test sets differ from their training
/// sets by less, which enough examples would show. The passages of a text differ by more.
constexpr double least_effect = 0.2;
constexpr double least_effect_in_text = 0.4;
/// In deviations. A value that is rounded in another way has not moved.
constexpr double least_distance = 0.05;

double effect(double from, double to) {
  return 2 * (std::asin(std::sqrt(to)) - std::asin(std::sqrt(from)));
}

/// Compares the features of one field of floats with their profile.
class FeatureJudge {
 public:
  FeatureJudge(const FieldProfile& saved, const Field& field, const IdxArray& array,
               std::span<const int64_t> examples)
      : saved_(saved),
        field_(field),
        layout_(field),
        array_(array),
        examples_(examples),
        // Each quantile is tested on both sides.
        limit_(
            std::log(2 * double(saved.means.count() + saved.deviations.count()) / false_movement)) {
  }

  std::vector<Movement> movements() const {
    std::vector<std::pair<double, int64_t>> moved;
    for (int64_t feature = 0; feature < layout_.count; ++feature) {
      const double size = misfit(values(feature), feature);
      if (size > limit_) moved.emplace_back(-size, feature);
    }
    std::ranges::sort(moved);
    // Among many features that moved, some would match each other by chance.
    constexpr size_t most_swapped = 8;
    std::vector<int64_t> others;
    for (size_t i = 0; i < moved.size() && moved.size() <= most_swapped; ++i) {
      others.push_back(moved[i].second);
    }
    std::vector<Movement> named;
    for (size_t i = 0; i < std::min(moved.size(), most_named); ++i) {
      named.push_back(explain(moved[i].second, others));
    }
    if (moved.size() > most_named) {
      named.push_back({.field = field_.name,
                       .text = fmt::format("in all, {} of the {} in '{}' have moved", moved.size(),
                                           layout_.count, field_.name)});
    }
    return named;
  }

 private:
  FeatureValues values(int64_t feature) const {
    return values_of_feature(array_, layout_, feature, examples_);
  }

  /// The largest surprise at how many of `gain * values + offset` lie beyond a saved quantile.
  double misfit_in(const Tensor& table, int64_t feature, const std::vector<double>& values,
                   double gain, double offset) const {
    const double slack =
        least_distance * saved_.moments(feature, 1) + 1e-6 * std::abs(saved_.moments(feature, 0));
    const auto count = double(values.size());
    const auto trained = double(saved_.examples);
    double worst = far_outside(table, feature, values, gain, offset) ? 2 * limit_ : 0;
    const auto weigh = [&](double expected, double found) {
      // A quantile is the nearest example, so its share is that much off.
      expected = std::min(1.0, expected + 0.5 / trained);
      if (effect(expected, found) < least_effect) return;
      worst = std::max(worst, surprise({expected, trained}, {found, count}));
    };
    for (size_t i = 0; i < quantile_shares.size() && !table.values.empty(); ++i) {
      const double quantile = table(feature, int64_t(i));
      int64_t below = 0;
      int64_t above = 0;
      for (const double value : values) {
        below += gain * value + offset < quantile - slack;
        above += gain * value + offset > quantile + slack;
      }
      weigh(quantile_shares[i], double(below) / count);
      weigh(1 - quantile_shares[i], double(above) / count);
    }
    return worst;
  }

  /// Whether most values lie ten times the saved range outside it. Counting alone would need
  /// several examples to show that. The range of a rare feature, or of a few examples, says too
  /// little.
  bool far_outside(const Tensor& table, int64_t feature, const std::vector<double>& values,
                   double gain, double offset) const {
    constexpr int64_t last = std::ssize(quantile_shares) - 1;
    constexpr int64_t tenth = 3;
    if (table.values.empty() || saved_.examples < 100) return false;
    if (table(feature, tenth) == table(feature, last - tenth)) return false;
    const double low = table(feature, 0);
    const double high = table(feature, last);
    const double margin = 10 * std::max(high - low, saved_.moments(feature, 1));
    const auto outside = [&](double value) {
      return gain * value + offset < low - margin || gain * value + offset > high + margin;
    };
    return 2 * std::ranges::count_if(values, outside) > std::ssize(values);
  }

  double misfit(const FeatureValues& found, int64_t feature, double gain = 1,
                double offset = 0) const {
    return std::max(misfit_in(saved_.means, feature, found.means, gain, offset),
                    misfit_in(saved_.deviations, feature, found.deviations, std::abs(gain), 0));
  }

  /// Names the simplest change whose reversal makes the feature fit.
  Movement explain(int64_t feature, const std::vector<int64_t>& others) const {
    const FeatureValues found = values(feature);
    const Moments then{saved_.moments(feature, 0), saved_.moments(feature, 1)};
    const Moments now = found.overall;
    const auto said = [&](MovementKind kind, const std::string& what) {
      return Movement{
          field_.name, feature, kind,
          fmt::format("{} {}: {}, against {} in training", feature_name(field_, feature), what,
                      to_string(now), to_string(then))};
    };
    const auto fits_after = [&](double gain, double offset) {
      return std::isnormal(gain) && misfit(found, feature, gain, offset) <= limit_;
    };
    for (const int64_t other : others) {
      if (misfit(found, other) > limit_) continue;
      return said(MovementKind::swapped,
                  fmt::format("holds what {} held", feature_name(field_, other)));
    }
    if (now.deviation == 0 && then.deviation > 0 && examples_.size() > 1) {
      return said(MovementKind::other, "is constant");
    }
    if (fits_after(-1, 0)) return said(MovementKind::sign, "has its sign flipped");
    const double shift = now.mean - then.mean;
    const double factor = now.deviation / then.deviation;
    const bool same_spread = !(std::abs(std::log(factor)) > std::log(1.25)) || then.deviation == 0;
    if (same_spread && fits_after(1, -shift)) {
      return said(MovementKind::shift, fmt::format("is shifted by {:+.3g}", shift));
    }
    // The mean tells the factor better than the deviation does, where it is the larger.
    const double size = std::hypot(now.mean, now.deviation) / std::hypot(then.mean, then.deviation);
    // A feature of few values fits only the exact factor, which its largest one gives.
    const double by_largest =
        std::ranges::max(found.means) / saved_.means(feature, std::ssize(quantile_shares) - 1);
    for (const double scale : {size, -size, by_largest}) {
      if (!fits_after(1 / scale, 0)) continue;
      return said(MovementKind::scale, fmt::format("is scaled by {:.3g}", scale));
    }
    if (fits_after(1 / factor, then.mean - now.mean / factor)) {
      return said(MovementKind::scale, fmt::format("is scaled by {:.3g} and shifted", factor));
    }
    return said(MovementKind::other, "has another distribution");
  }

  const FieldProfile& saved_;
  const Field& field_;
  FeatureLayout layout_;
  const IdxArray& array_;
  std::span<const int64_t> examples_;
  double limit_;
};

/// The token whose share has moved most clearly, if any has. An example's tokens may go together,
/// so only whole examples count as trials.
std::vector<Movement> token_movement(const FieldProfile& saved, const Network& network,
                                     const Split& split, size_t field,
                                     std::span<const int64_t> examples) {
  const Tensor& then = saved.tokens;
  const Tensor now = token_shares(network, split, field, examples, false);
  const bool is_text = network.data == "text";
  double worst = std::log(2 * double(then.count()) / false_movement);
  int64_t token = -1;
  for (int64_t i = 0; i < then.count(); ++i) {
    const double size =
        surprise({then[i], double(saved.examples)}, {now[i], double(examples.size())});
    if (size <= worst) continue;
    if (std::abs(effect(then[i], now[i])) < (is_text ? least_effect_in_text : least_effect)) {
      continue;
    }
    worst = size;
    token = i;
  }
  if (token < 0) return {};
  const std::string& name = network.fields[field].name;
  return {{name, token, MovementKind::tokens,
           fmt::format("the tokens of '{}' have other frequencies{}: {} makes up {:.1f}% of them, "
                       "against {:.1f}% in training",
                       name, is_text ? "" : ", as if renumbered", token, 100 * now[token],
                       100 * then[token])}};
}

/// Examples whose classes have the shares that they had in training. None if they have those
/// already, or if too few would be left to show a movement.
std::vector<int64_t> rebalanced(const Checkpoint& checkpoint, const Split& split) {
  constexpr int64_t fewest = 100;
  const Network& network = checkpoint.network;
  if (is_regression(network) || element_count(network.fields[labels_field].shape) != 1) return {};
  const std::vector<int64_t> examples = profiled_examples(split);
  const auto size = double(examples.size());
  const Tensor& then = checkpoint.class_shares;
  const Tensor now = token_shares(network, split, labels_field, examples, false);
  if (then.shape != now.shape) return {};
  double kept = size;
  double clearest = 0;
  for (int64_t i = 0; i < then.count(); ++i) {
    if (then[i] > 0) kept = std::min(kept, size * now[i] / then[i]);
    clearest = std::max(clearest, surprise({then[i], double(checkpoint.examples)}, {now[i], size}));
  }
  if (kept < fewest || clearest < -std::log(false_imbalance)) return {};
  // Each class is thinned evenly, since a file may be in order of time.
  std::vector<double> credit(then.count(), 0.5);
  std::vector<int64_t> chosen;
  for (const int64_t example : examples) {
    const auto label = int64_t(split.fields[labels_field][example]);
    credit[label] += kept * then[label] / (size * now[label]);
    if (credit[label] < 1) continue;
    credit[label] -= 1;
    chosen.push_back(example);
  }
  return chosen;
}

std::vector<Movement> movements_among(const Profile& profile, const Network& network,
                                      const Split& split, std::span<const int64_t> examples) {
  std::vector<Movement> all;
  for (size_t i = 0; i < network.fields.size(); ++i) {
    const Field& field = network.fields[i];
    const auto saved = profile.find(field.name);
    if (saved == profile.end() || !fits(saved->second, field, network)) continue;
    const std::vector<Movement> moved =
        field.below > 0 ? token_movement(saved->second, network, split, i, examples)
                        : FeatureJudge(saved->second, field, split.fields[i], examples).movements();
    all.insert(all.end(), moved.begin(), moved.end());
  }
  return all;
}

/// What is left when another balance of the classes, and the saved test examples, are allowed for.
std::vector<Movement> unexplained_movements(const Checkpoint& checkpoint, const Split& split) {
  const Network& network = checkpoint.network;
  std::vector<Movement> moved = movements(checkpoint.profile, network, split);
  if (moved.empty()) return moved;
  if (const std::vector<int64_t> examples = rebalanced(checkpoint, split); !examples.empty()) {
    moved = movements_among(checkpoint.profile, network, split, examples);
  }
  const std::vector<Movement> from_test = movements(checkpoint.test_profile, network, split);
  std::erase_if(moved, [&](const Movement& movement) {
    return checkpoint.test_profile.contains(movement.field) &&
           std::ranges::count(from_test, movement.field, &Movement::field) == 0;
  });
  return moved;
}

}  // namespace

std::string feature_name(const Field& field, int64_t feature) {
  if (FeatureLayout(field).is_image) return fmt::format("channel {} of '{}'", feature, field.name);
  return fmt::format("feature {} of '{}'", feature, field.name);
}

std::vector<Movement> movements(const Profile& profile, const Network& network,
                                const Split& split) {
  return movements_among(profile, network, split, profiled_examples(split));
}

std::vector<Movement> movements(const Checkpoint& checkpoint, const Dataset& data) {
  // The end of a text may be unlike the rest, so a text is judged by what would be trained on.
  const Split& split = checkpoint.network.data == "text" ? data.train : data.test;
  if (!checkpoint.profile.empty()) return unexplained_movements(checkpoint, split);
  const Moments found = moments_of(split);
  if (!is_far_from(checkpoint.scaling, found, split.size())) return {};
  return {{.field = "input",
           .text = fmt::format("'input' has {}, against {} in training", to_string(found),
                               to_string(checkpoint.scaling))}};
}

}  // namespace lockstep
