// Accuracy drift. Both sides train with the same seeds, so that unchanged code gives equal curves.

#include <algorithm>
#include <array>
#include <cmath>

#include "bisect/stats/numbers.hpp"
#include "bisect/stats/seeds.hpp"
#include "harness/gate/sections.hpp"

namespace lockstep::gate {
namespace {

using Values = std::vector<double>;

constexpr double min_loss_rise = 0.05;

/// A training that did not come to its end counts as badly as can be.
Values whole_or(const Values& values, int64_t epochs, double worst) {
  return std::ssize(values) == epochs ? values : Values(epochs, worst);
}

/// One number for each seed, of which more is worse.
struct Badness {
  Values error_rate;
  Values log_loss;
  /// How far the seed is from the usual one, plus the most accuracy that one epoch lost.
  Values unsteadiness;
  Values final_error_rate;

  explicit Badness(const Training& training) {
    for (const Curve& curve : training.curves) {
      const Values accuracy = whole_or(curve.accuracy, training.epochs, 0);
      final_error_rate.push_back(1 - accuracy.back());
      error_rate.push_back(1 - bisect::mean(accuracy));
      const Values loss = whole_or(curve.loss, training.epochs, 1e3);
      log_loss.push_back(std::log(std::max(bisect::mean(loss), 1e-6)));
      double relapse = 0;
      for (size_t epoch = 1; epoch < accuracy.size(); ++epoch) {
        relapse = std::max(relapse, accuracy[epoch - 1] - accuracy[epoch]);
      }
      unsteadiness.push_back(relapse);
    }
    const double usual = median(error_rate);
    for (size_t seed = 0; seed < error_rate.size(); ++seed) {
      unsteadiness[seed] += std::abs(error_rate[seed] - usual);
    }
  }
};

/// A few ruined seeds are too few for a test of the mean. With the same random numbers, each seed
/// is held to its own end in the base, and otherwise to the worst of them. `more` seeds may follow.
void judge_spoilt_seeds(const Badness& before, const Badness& after, double least, bool more,
                        Comparison& accuracy) {
  const Values& was = before.final_error_rate;
  const Values& now = after.final_error_rate;
  const bool alike = bisect::draw_alike(before.log_loss, after.log_loss);
  const double gap = std::max(5 * least, 3 * bisect::usual_deviation(was));
  int spoilt = 0;
  for (size_t seed = 0; seed < was.size(); ++seed) {
    const double fall = now[seed] - (alike ? was[seed] : std::ranges::max(was));
    spoilt += int(fall > gap) - int(alike && fall < -gap);
  }
  if (spoilt < std::max(3, int(was.size()) / 20)) return;
  // More seeds show whether the base was only lucky.
  accuracy.state = std::max(accuracy.state, more && !alike ? State::not_judged : State::failed);
  accuracy.details = {fmt::format("{} seeds end over {:.3f} below {}", spoilt, gap,
                                  alike ? "where they did" : "the base's worst")};
}

Comparisons judge_curves(const std::string& name, const Training& base, const Training& head,
                         double least, double alarm, bool more) {
  const int64_t seeds = std::ssize(base.curves);
  if (2 * diverged(base) > seeds) {
    return {{"accuracy", name, State::not_judged, "the base's training does not stay finite"}};
  }
  const Badness before(base);
  const Badness after(head);
  const auto judge = [&](Values Badness::* measure, double minimum) {
    const Values& was = before.*measure;
    const Values& now = after.*measure;
    const bisect::SeedRule rule{.minimum = minimum, .alarm = alarm, .is_last = !more};
    const bisect::SeedVerdict verdict = bisect::draw_alike(before.log_loss, after.log_loss)
                                            ? bisect::judge_seeds(was, now, rule)
                                            : bisect::judge_without_strays(was, now, rule);
    return Comparison{.state = state_of(verdict.outcome),
                      .before = bisect::mean(was),
                      .after = bisect::mean(now),
                      .detectable = verdict.detectable};
  };
  Comparisons all{judge(&Badness::error_rate, least),
                  judge(&Badness::log_loss, std::log1p(min_loss_rise)),
                  judge(&Badness::unsteadiness, least)};
  constexpr std::array kinds{"accuracy", "loss", "stability"};
  const bool is_r2 = std::ranges::any_of(head.curves, &Curve::is_r2);
  const std::array measures{is_r2 ? "mean R²" : "mean accuracy", "mean loss", "unsteadiness"};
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
    if (each.state == State::not_judged) {
      each.details = {"the seeds differ too much to tell; give --base or --accept more --seeds"};
    }
  }
  judge_spoilt_seeds(before, after, least, more, all[0]);
  // That is a fault and not noise, as a failed check is.
  if (diverged(base) == 0 && diverged(head) > 0) {
    all[2].state = State::failed;
    all[2].details = {
        fmt::format("{} of them stop being finite, and none of the base's does", diverged(head))};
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
    return {{"accuracy", name, State::not_judged, "the base cannot train it", {failure.what()}}};
  }
  try {
    train(head);
  } catch (const RunFailure& failure) {
    return {{"accuracy", name, State::failed, "it no longer trains", {failure.what()}}};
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
  return base.program ? settings.seeds : int(base.record.trainings.at(name).curves.size());
}

}  // namespace

int64_t diverged(const Training& training) {
  return std::ranges::count_if(training.curves, [&](const Curve& curve) {
    return std::ssize(curve.loss) < training.epochs;
  });
}

void add_curves(Side& side, const std::string& name, int seeds, const Settings& settings) {
  Training& training = side.record.trainings.at(name);
  if (!side.program) return;
  for (int seed = int(training.curves.size()) + 1; seed <= seeds; ++seed) {
    training.curves.push_back(train_seed(side, name, seed, settings));
  }
}

Comparison judge_new_training(const Side& head, const std::string& name, Training training,
                              const Settings& settings) {
  Side side{{.trainings = {{name, std::move(training)}}}, head.program, head.listing};
  try {
    add_curves(side, name, settings.seeds, settings);
  } catch (const RunFailure& failure) {
    return {"accuracy", name, State::failed, "a new network does not train", {failure.what()}};
  }
  const int64_t lost = diverged(side.record.trainings.at(name));
  if (lost == 0) return {"accuracy", name, State::waived, "it stays finite, and the base lacks it"};
  return {"stability", name, State::failed,
          fmt::format("a new network stops being finite for {} of {} seeds", lost, settings.seeds)};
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
  const int first = seeds_on_offer(base, name, settings);
  // A base that can be run settles a doubt with more seeds.
  const int most = base.program ? 3 * first : first;
  for (int seeds = first;; seeds = most) {
    const auto train = [&](Side& side) { add_curves(side, name, seeds, settings); };
    if (Comparisons failure = train_both(base, head, name, train); !failure.empty()) return failure;
    Comparisons all =
        judge_curves(name, base.record.trainings.at(name), head.record.trainings.at(name),
                     settings.min_accuracy_drop, alarm, seeds < most);
    const State worst = std::ranges::max(all, {}, &Comparison::state).state;
    if (seeds == most || worst != State::not_judged || all.size() == 1) return all;
  }
}

}  // namespace lockstep::gate
