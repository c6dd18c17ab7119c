// Accuracy drift. Both sides train with the same seeds, so that unchanged code gives equal curves.

#include <algorithm>
#include <array>
#include <cmath>

#include "bisect/stats/numbers.hpp"
#include "harness/gate/sections.hpp"
#include "harness/gate/share.hpp"

namespace lockstep::gate {
namespace {

using Values = std::vector<double>;

constexpr double min_loss_rise = 0.05;

/// An epoch that was never reached counts as badly as can be.
Values padded(Values values, int64_t epochs, double worst) {
  values.resize(epochs, worst);
  return values;
}

/// One number for each seed, of which more is worse.
struct Badness {
  Values error_rate;
  Values log_loss;
  /// How far the seed is from the usual one, plus the most accuracy that one epoch lost.
  Values unsteadiness;

  Badness(const Training& training, int seeds) {
    for (int seed = 0; seed < seeds; ++seed) {
      const Values accuracy = padded(training.curves[seed].accuracy, training.epochs, 0);
      error_rate.push_back(1 - bisect::mean(accuracy));
      const Values loss = padded(training.curves[seed].loss, training.epochs, 1e3);
      log_loss.push_back(std::log(std::max(bisect::mean(loss), 1e-6)));
      double relapse = 0;
      for (size_t epoch = 1; epoch < accuracy.size(); ++epoch) {
        relapse = std::max(relapse, accuracy[epoch - 1] - accuracy[epoch]);
      }
      unsteadiness.push_back(relapse);
    }
    const double usual = bisect::median(error_rate);
    for (int seed = 0; seed < seeds; ++seed) {
      unsteadiness[seed] += std::abs(error_rate[seed] - usual);
    }
  }
};

struct Trial {
  double alarm;
  /// Only the last look may fail, so that looking twice raises no more alarms than looking once.
  bool last;

  /// A change is no drift if another seed usually makes a larger one.
  Comparison judge(const Values& before, const Values& after, double least) const {
    Values differences(before.size());
    std::ranges::transform(after, before, differences.begin(), std::minus());
    const Estimate worsening = bisect::estimate_mean(differences);
    const double minimum = std::max(least, bisect::usual_deviation(before));
    const bool significant =
        last && worsening.size > minimum && bisect::sign_flip_chance(differences) <= alarm;
    const auto [outcome, detectable] = bisect::decide(worsening, minimum, alarm, significant);
    return {.outcome = outcome,
            .before = bisect::mean(before),
            .after = bisect::mean(after),
            .detectable = detectable};
  }
};

Comparisons judge_curves(const std::string& name, const Training& base, const Training& head,
                         int seeds, const Trial& trial, double least) {
  if (2 * diverged(base, seeds) > seeds) {
    return {{"accuracy", name, Outcome::inconclusive, "the base's training does not stay finite"}};
  }
  const Badness before(base, seeds);
  const Badness after(head, seeds);
  Comparisons all{trial.judge(before.error_rate, after.error_rate, least),
                  trial.judge(before.log_loss, after.log_loss, std::log1p(min_loss_rise)),
                  trial.judge(before.unsteadiness, after.unsteadiness, least)};
  constexpr std::array kinds{"accuracy", "loss", "stability"};
  constexpr std::array measures{"mean accuracy", "mean loss", "unsteadiness"};
  for (size_t i = 0; i < all.size(); ++i) {
    Comparison& each = all[i];
    const auto shown = [i](double value) {
      return i == 0 ? 1 - value : i == 1 ? std::exp(value) : value;
    };
    each.kind = kinds[i];
    each.name = name;
    each.before = shown(each.before.value_or(0));
    each.after = shown(each.after.value_or(0));
    if (i == 1) each.detectable = std::expm1(each.detectable.value_or(0));
    each.summary = fmt::format("{} {:.4f} -> {:.4f}, over {} seeds", measures[i], *each.before,
                               *each.after, seeds);
    if (each.outcome == Outcome::inconclusive) {
      each.details = {"the seeds differ too much to tell; give --base or --accept more --seeds"};
    }
  }
  // That is a fault and not noise, as a failed check is.
  if (diverged(base, seeds) == 0 && diverged(head, seeds) > 0) {
    all[2].outcome = Outcome::fail;
    all[2].details = {fmt::format("{} of them stop being finite, and none of the base's does",
                                  diverged(head, seeds))};
  }
  const auto [low, high] = std::ranges::minmax(after.error_rate);
  const auto [old_low, old_high] = std::ranges::minmax(before.error_rate);
  all[0].details.push_back(fmt::format("by seed: {:.3f} to {:.3f}, and now {:.3f} to {:.3f}",
                                       1 - old_high, 1 - old_low, 1 - high, 1 - low));
  return all;
}

/// Has each side train, and returns the comparison that says why one could not.
template <class Train>
Comparisons train_both(Side& base, Side& head, const std::string& name, Train train) {
  try {
    train(base);
  } catch (const RunFailure& failure) {
    return {
        {"accuracy", name, Outcome::inconclusive, "the base cannot train it", {failure.what()}}};
  }
  try {
    train(head);
  } catch (const RunFailure& failure) {
    return {{"accuracy", name, Outcome::fail, "it no longer trains", {failure.what()}}};
  }
  return {};
}

Curve train_seed(const Side& side, const std::string& name, int seed, const Settings& settings) {
  const Training& training = side.record.trainings.at(name);
  if (!side.program) return training.curves.at(seed - 1);
  settings.on_activity(fmt::format("{}, seed {}", name, seed));
  return side.program->train(side.listing.file_of(training.network), training, settings.scope.data,
                             seed);
}

int seeds_on_offer(const Side& base, const std::string& name, const Settings& settings) {
  return base.program ? most_seeds(settings) : int(base.record.trainings.at(name).curves.size());
}

}  // namespace

int diverged(const Training& training, int seeds) {
  return int(
      std::count_if(training.curves.begin(), training.curves.begin() + seeds,
                    [&](const Curve& curve) { return std::ssize(curve.loss) < training.epochs; }));
}

int most_seeds(const Settings& settings) { return std::max(20, settings.seeds); }

void add_curves(Side& side, const std::string& name, int seeds, const Settings& settings) {
  Training& training = side.record.trainings.at(name);
  if (!side.program) return;
  for (int seed = int(training.curves.size()) + 1; seed <= seeds; ++seed) {
    training.curves.push_back(train_seed(side, name, seed, settings));
  }
}

Comparisons train_share(Side& base, Side& head, const std::string& name, const Settings& settings,
                        Share& share) {
  const Training& planned = base.record.trainings.at(name);
  Share::Seeds& seeds = share.trainings[name];
  seeds = {.of = seeds_on_offer(base, name, settings), .epochs = planned.epochs};
  for (int seed = 1; seed <= seeds.of; ++seed) {
    if (share.takes(fmt::format("{} {} {}", name, planned.examples, seed))) {
      seeds.own.push_back(seed);
    }
  }
  return train_both(base, head, name, [&](Side& side) {
    std::vector<Curve> curves(seeds.own.size());
    std::ranges::transform(seeds.own, curves.begin(),
                           [&](int seed) { return train_seed(side, name, seed, settings); });
    side.record.trainings.at(name).curves = std::move(curves);
  });
}

Comparisons compare_curves(Side& base, Side& head, const std::string& name,
                           const Settings& settings, double alarm) {
  const Training& before = base.record.trainings.at(name);
  const int most = seeds_on_offer(base, name, settings);
  for (int seeds = std::min(settings.seeds, most);; seeds = most) {
    const auto train = [&](Side& side) { add_curves(side, name, seeds, settings); };
    if (Comparisons failure = train_both(base, head, name, train); !failure.empty()) return failure;
    Comparisons all = judge_curves(name, before, head.record.trainings.at(name), seeds,
                                   {alarm, seeds == most}, settings.min_accuracy_drop);
    const auto passed = std::ranges::count(all, Outcome::pass, &Comparison::outcome);
    if (seeds == most || passed == std::ssize(all)) return all;
  }
}

}  // namespace lockstep::gate
