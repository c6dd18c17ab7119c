#include "engine/train/fall.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>
#include <utility>

#include "engine/train/surprise.hpp"

namespace lockstep {
namespace {

/// A bound, and the real rate is lower.
constexpr double false_fall = 1e-3;

/// The errors' variance, as a share of the labels', from their mean size as if they were normal.
/// One outlier would sway their mean square.
double typical_square(const RegressionErrors& errors) {
  const double sum = std::accumulate(errors.sizes.begin(), errors.sizes.end(), 0.0);
  return std::numbers::pi / 2 * std::pow(sum / double(errors.sizes.size()), 2);
}

/// Rounding alone multiplies the errors of a nearly exact fit.
constexpr double least_growth = 1e-3;

/// R² itself would not do: it also falls when the labels merely lie closer together.
bool errors_grew(const Checkpoint& checkpoint, const TestResult& now) {
  return typical_square(now.errors) - typical_square(checkpoint.errors) > least_growth &&
         errors_are_larger(checkpoint.errors, now.errors, false_fall);
}

/// Whether there are too few errors to show that they are less than twice the saved ones.
bool may_have_doubled(RegressionErrors saved, const RegressionErrors& now) {
  for (double& size : saved.sizes) size *= 2;
  return !errors_are_larger(now, saved, 0.01);
}

/// The errors' variance has grown by half and by a tenth of the labels', or by a fifth where twice
/// the errors are not ruled out. Or a few errors are so large that the mean square is tenfold.
bool errors_in_doubt(const Checkpoint& checkpoint, const TestResult& now) {
  const double then = typical_square(checkpoint.errors);
  const double growth = typical_square(now.errors) - then;
  const bool outliers = now.errors.mean_square > std::max(0.1, 10 * checkpoint.errors.mean_square);
  const bool grown =
      growth > std::max(0.1, then / 2) || (growth > std::max(least_growth, then / 5) &&
                                           may_have_doubled(checkpoint.errors, now.errors));
  return (outliers || grown) && !errors_grew(checkpoint, now);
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
    few_.preparation = data.preparation;
    few_.test = data.test;
    keep_examples(few_.test, most_examples, true);
  }

  TestResult untouched() { return predictor_.test(few_); }

  /// A feature that is paired with itself is negated.
  TestResult after(size_t field, const FeatureLayout& layout, int64_t a, int64_t b) {
    const IdxArray original = few_.test.fields[field];
    std::vector<double> values(element_count(original.shape));
    for (int64_t i = 0; i < std::ssize(values); ++i) values[i] = original[i];
    for (int64_t i = 0; i < few_.test.size() * layout.elements; ++i) {
      double& first = values[layout.index(i / layout.elements, a, i % layout.elements)];
      double& second = values[layout.index(i / layout.elements, b, i % layout.elements)];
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
  // R² has no lower limit, but a model that is still worse than a constant is not repaired.
  const double fallen = std::max(repairs.untouched().accuracy, std::min(0.0, checkpoint.accuracy));
  const double enough = std::lerp(fallen, checkpoint.accuracy, 0.75);
  std::vector<Movement> found;
  for (size_t i = 0; i < checkpoint.network.fields.size(); ++i) {
    const Field& field = checkpoint.network.fields[i];
    if (!checkpoint.sample.contains(field.name)) continue;
    for (const auto& [a, b] : repairs_to_try(field)) {
      const double accuracy = repairs.after(i, FeatureLayout(field), a, b).accuracy;
      if (accuracy < enough) continue;
      const std::string what =
          a == b ? "may have its sign flipped" : "may be swapped with " + feature_name(field, b);
      found.push_back(
          {field.name, a, a == b ? MovementKind::sign : MovementKind::swapped,
           fmt::format("{} {}: undoing that gives an {} of {:.4f}", feature_name(field, a), what,
                       score_name(checkpoint.network), accuracy)});
    }
  }
  // If many changes do as well, the fall is too small to tell them apart.
  return found.size() <= most_named ? found : std::vector<Movement>();
}

}  // namespace

bool accuracy_fell(const Checkpoint& checkpoint, const TestResult& now) {
  if (is_regression(checkpoint.network)) return errors_grew(checkpoint, now);
  // Where the saved test set's size is unknown, it is taken to be like this one, and not tiny.
  const double trials =
      checkpoint.accuracy_trials > 0 ? checkpoint.accuracy_trials : std::max(now.trials, 100.0);
  return now.accuracy < checkpoint.accuracy &&
         surprise({checkpoint.accuracy, trials}, {now.accuracy, now.trials}) >
             -std::log(false_fall);
}

bool accuracy_in_doubt(const Checkpoint& checkpoint, const TestResult& now) {
  if (is_regression(checkpoint.network)) return errors_in_doubt(checkpoint, now);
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
