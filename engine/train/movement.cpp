#include "engine/train/movement.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

namespace lockstep {
namespace {

/// For a whole field, and for the accuracy. Both are bounds, and the real rates are lower.
constexpr double false_movement = 1e-4;
constexpr double false_fall = 1e-3;
/// Cohen's h for a small effect, such as 50% against 60%. Real test sets differ from their training
/// sets by less, which enough examples would show. The passages of a text differ by more.
constexpr double least_effect = 0.2;
constexpr double least_effect_in_text = 0.4;
/// In deviations. A value that is rounded in another way has not moved.
constexpr double least_distance = 0.05;
constexpr size_t most_named = 3;

/// The mean of so many independent numbers between 0 and 1.
struct ShareOf {
  double share;
  double trials;
};

/// The logarithm of the likelihood ratio against their being alike. By Chernoff's bound it passes x
/// with a chance of about exp(-x) at most, whatever the distribution and however few the trials.
double surprise(ShareOf a, ShareOf b) {
  const double pooled = (a.share * a.trials + b.share * b.trials) / (a.trials + b.trials);
  const auto term = [](double p, double q) { return p > 0 && q > 0 ? p * std::log(p / q) : 0; };
  const auto part = [&](ShareOf side) {
    return side.trials * (term(side.share, pooled) + term(1 - side.share, 1 - pooled));
  };
  return part(a) + part(b);
}

double effect(double from, double to) {
  return 2 * (std::asin(std::sqrt(to)) - std::asin(std::sqrt(from)));
}

std::string feature_name(const Field& field, int64_t feature) {
  if (FeatureLayout(field).is_image) return fmt::format("channel {} of '{}'", feature, field.name);
  return fmt::format("feature {} of '{}'", feature, field.name);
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

/// Whether a field's tokens tell much less of the labels than they did. That shows a renumbering
/// among tokens that are equally common.
bool lost_its_meaning(const FieldProfile& saved, const Network& network, const Split& split,
                      size_t field) {
  const Tensor& table = saved.tokens_by_label;
  if (table.values.empty()) return false;
  std::vector<double> prior(network.classes);
  for (int64_t i = 0; i < table.count(); ++i) prior[i % network.classes] += table[i];
  // How much likelier the token made the label in training.
  const auto lift = [&](int64_t token, int64_t label) {
    return saved.tokens[token] > 0 ? table(token, label) / saved.tokens[token] - prior[label] : 0;
  };
  const int64_t width = element_count(network.fields[field].shape);
  double then = 0;
  for (int64_t i = 0; i < table.count(); ++i) {
    then += table[i] * lift(i / network.classes, i % network.classes);
  }
  // The table fits its own examples better than any others, by up to one sighting of each token.
  const auto seen =
      std::ranges::count_if(saved.tokens.values, [](double share) { return share > 0; });
  then -= double(seen) / double(saved.examples * width);

  const auto size = double(split.size());
  double now = 0;
  double squares = 0;
  for (int64_t example = 0; example < split.size(); ++example) {
    double mean = 0;
    for (int64_t i = 0; i < width; ++i) {
      mean += lift(int64_t(split.fields[field][example * width + i]),
                   int64_t(split.fields[labels_field][example])) /
              double(width);
    }
    now += mean / size;
    squares += mean * mean / size;
  }
  const double error =
      std::sqrt(std::max(0.0, squares - now * now) * (1 / size + 1 / double(saved.examples)));
  return then > 0 && now < 0.75 * then && now < then - 3 * error;
}

/// The accuracy of a few test examples after one feature is negated or two are swapped.
class Repairs {
 public:
  Repairs(const Dataset& data, Predictor& predictor) : predictor_(predictor) {
    constexpr int64_t most_examples = 512;
    few_.scaling = data.scaling;
    few_.test = data.test;
    keep_examples(few_.test, most_examples, true);
  }

  TestResult untouched() { return predictor_.test(few_); }

  /// A feature that is paired with itself is negated.
  TestResult after(size_t field, const FeatureLayout& layout, int64_t a, int64_t b) {
    const IdxArray original = few_.test.fields[field];
    std::vector<float> values(element_count(original.shape));
    for (int64_t i = 0; i < std::ssize(values); ++i) values[i] = float(original[i]);
    for (int64_t i = 0; i < few_.test.size() * layout.elements; ++i) {
      float& first = values[layout.index(i / layout.elements, a, i % layout.elements)];
      float& second = values[layout.index(i / layout.elements, b, i % layout.elements)];
      first = a == b ? -first : std::exchange(second, first);
    }
    few_.test.fields[field].values = std::move(values);
    TestResult result = predictor_.test(few_);
    few_.test.fields[field] = original;
    return result;
  }

 private:
  Predictor& predictor_;
  Dataset few_;
};

/// Each costs a pass over the examples, so a wide field gets only the negations, or none.
std::vector<std::pair<int64_t, int64_t>> repairs_to_try(const Field& field) {
  constexpr int64_t most_negated = 64;
  constexpr int64_t most_swapped = 12;
  const int64_t count = FeatureLayout(field).count;
  std::vector<std::pair<int64_t, int64_t>> pairs;
  for (int64_t a = 0; a < count && count <= most_negated && field.below == 0; ++a) {
    for (int64_t b = count <= most_swapped ? 0 : a; b <= a; ++b) pairs.emplace_back(b, a);
  }
  return pairs;
}

std::vector<Movement> repairs_that_work(const Checkpoint& checkpoint, const Dataset& data,
                                        Predictor& predictor) {
  Repairs repairs(data, predictor);
  // A repair must win back most of the loss, and not merely get within sampling error.
  const double enough = std::lerp(repairs.untouched().accuracy, checkpoint.accuracy, 0.75);
  std::vector<Movement> found;
  for (size_t i = 0; i < checkpoint.network.fields.size(); ++i) {
    const Field& field = checkpoint.network.fields[i];
    if (!checkpoint.sample.contains(field.name)) continue;
    for (const auto& [a, b] : repairs_to_try(field)) {
      const double accuracy = repairs.after(i, FeatureLayout(field), a, b).accuracy;
      if (accuracy < enough) continue;
      const std::string what =
          a == b ? "may have its sign flipped" : "may be swapped with " + feature_name(field, b);
      found.push_back({field.name, a, a == b ? MovementKind::sign : MovementKind::swapped,
                       fmt::format("{} {}: undoing that gives an accuracy of {:.4f}",
                                   feature_name(field, a), what, accuracy)});
    }
  }
  // If many changes do as well, the fall is too small to tell them apart.
  return found.size() <= most_named ? found : std::vector<Movement>();
}

/// Examples whose classes have the shares that they had in training. None if they have those
/// already, or if too few would be left to show a movement.
std::vector<int64_t> rebalanced(const Checkpoint& checkpoint, const Split& split) {
  constexpr int64_t fewest = 100;
  const Network& network = checkpoint.network;
  if (element_count(network.fields[labels_field].shape) != 1) return {};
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
  if (kept < fewest || clearest < -std::log(false_fall)) return {};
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

bool accuracy_fell(const Checkpoint& checkpoint, const TestResult& now) {
  // Where the saved test set's size is unknown, it is taken to be like this one, and not tiny.
  const double trials =
      checkpoint.accuracy_trials > 0 ? checkpoint.accuracy_trials : std::max(now.trials, 100.0);
  return now.accuracy < checkpoint.accuracy &&
         surprise({checkpoint.accuracy, trials}, {now.accuracy, now.trials}) >
             -std::log(false_fall);
}

bool accuracy_in_doubt(const Checkpoint& checkpoint, const TestResult& now) {
  constexpr double large_fall = 0.2;
  const bool would_show = accuracy_fell(
      checkpoint,
      {.accuracy = std::max(0.0, checkpoint.accuracy - large_fall), .trials = now.trials});
  return checkpoint.accuracy - now.accuracy > large_fall / (would_show ? 2 : 4) &&
         !accuracy_fell(checkpoint, now);
}

std::vector<Movement> explain_fall(const Checkpoint& checkpoint, const Dataset& data,
                                   Predictor& predictor) {
  std::vector<Movement> found = repairs_that_work(checkpoint, data, predictor);
  if (!found.empty()) return found;
  for (size_t i = 0; i < checkpoint.network.fields.size(); ++i) {
    const std::string& name = checkpoint.network.fields[i].name;
    const auto saved = checkpoint.profile.find(name);
    if (saved == checkpoint.profile.end() ||
        !lost_its_meaning(saved->second, checkpoint.network, data.test, i)) {
      continue;
    }
    found.push_back(
        {.field = name,
         .kind = MovementKind::tokens,
         .text = fmt::format(
             "the tokens of '{}' go with other labels, as if they or the labels were renumbered",
             name)});
  }
  return found;
}

}  // namespace lockstep
