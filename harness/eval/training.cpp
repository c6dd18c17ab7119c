#include "harness/eval/training.hpp"

#include <algorithm>
#include <chrono>
#include <cmath>

#include "engine/base/file.hpp"

namespace lockstep {

std::string score_text(const Network& network, double accuracy, const RegressionErrors& errors) {
  return fmt::format("{} {:.4f}{}", score_name(network), accuracy,
                     is_regression(network) ? fmt::format("  RMSE {:.6g}", errors.rmse) : "");
}

void Training::run(Item& item, Json& document) const {
  document["environment"]["backends"][trainer.backend().name()] = trainer.backend().describe();
  document.update({{"network", trainer.network().name},
                   {"backend", trainer.backend().name()},
                   {"dtype", trainer.precision().name()},
                   {"data", trainer.data().source},
                   {"seed", trainer.seed()},
                   {"parameters", trainer.stored_values()},
                   {"epochs", Json::array()}});
  const Preparation& preparation = trainer.data().preparation;
  if (!preparation.columns.empty()) {
    document.update(
        {{"columns", preparation.columns}, {"label_columns", preparation.label_columns}});
  }
  if (!preparation.class_names.empty()) document["class_names"] = preparation.class_names;
  // A name that still finds the data from another folder. Nothing will find a pipe's again.
  std::string place = data_path;
  if (!place.empty()) {
    place = is_stream(place) ? "a pipe" : std::filesystem::weakly_canonical(place);
  }
  // Each skipped step halves the loss's scale, so it settles within a few.
  constexpr int64_t most_skipped = 16;
  int64_t skipped = 0;  // in the epochs since the last one that learnt something
  bool learnt = false;
  for (int64_t number = trainer.epochs_done() + 1; number <= last_epoch; ++number) {
    const std::string title = fmt::format("epoch {}", number);
    const auto start = std::chrono::steady_clock::now();
    const double loss = trainer.train_epoch(
        [&](int64_t step) { progress(title, step, trainer.steps_per_epoch()); });
    const TestResult test = trainer.test();
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    on_epoch({number, loss, score_text(trainer.network(), test.accuracy, test.errors), time.count(),
              trainer.skipped_steps()});
    document["epochs"].push_back({{"epoch", number},
                                  {"loss", loss},
                                  {"accuracy", test.accuracy},
                                  {"seconds", time.count()},
                                  {"skipped_steps", trainer.skipped_steps()}});
    document["accuracy"] = test.accuracy;
    if (is_regression(trainer.network())) {
      const Json fit{{"r2", test.first_not_finite.empty() ? Json(test.accuracy) : Json()},
                     {"rmse", test.errors.rmse}};
      document["epochs"].back().update(fit);
      document.update(fit);
    }
    // The loss comes before the last update, so the model itself is looked at too.
    Checkpoint checkpoint = trainer.checkpoint();
    if (!std::isfinite(loss) || !checkpoint.finite() || !test.first_not_finite.empty()) {
      item.fail(
          {"the loss or the model is no longer finite", advice_on_overflow(trainer.precision())});
      return;
    }
    skipped =
        trainer.skipped_steps() < trainer.steps_per_epoch() ? 0 : skipped + trainer.skipped_steps();
    learnt = skipped == 0 || (learnt && skipped <= most_skipped);
    if (!save_file.empty() && learnt && number >= std::min(first_saved, last_epoch)) {
      trainer.save(save_file, std::move(checkpoint), test, place);
    }
  }
  if (!learnt) {
    item.fail({fmt::format("the last {} steps all overflowed and learnt nothing", skipped),
               "try: a lower loss_scale, more steps for it to settle, or --dtype bf16 or f32"});
  }
  item.pass();
}

}  // namespace lockstep
