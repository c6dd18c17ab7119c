#include "harness/gate/runs/journal.hpp"

#include <fcntl.h>

#include "bisect/runner/builds.hpp"
#include "engine/base/text.hpp"

namespace lockstep::gate {

RunJournal::RunJournal(const RunRequest& request, const fs::path& work, const Json& code,
                       int most_seeds)
    : settings_(line_of({{"run", request.command},
                         {"metrics", request.metrics()},
                         {"dump", request.dump},
                         {"timeout", request.timeout.value_or(0)},
                         {"code", code}})),
      folder_(bisect::work_folder({}, work / ("gate-" + digest(settings_)))),
      lock_(folder_ / "lock", O_RDWR | O_CREAT),
      log_(folder_ / "journal.jsonl", "lockstep-gate", 1),
      most_seeds_(most_seeds) {
  require(lock_.try_lock(), "{}: the same gate is already at work there", folder_.string());
  int used_up = 0;
  const auto take = [&](const std::string& text) {
    const Json line = Json::parse(text);
    used_up = line.value("out_of_seeds", 0);
    if (used_up > 0) return;
    runs_[{line.at("side").get<std::string>(), line.at("seed").get<int>()}] =
        seed_run_of(line, request.goals.size());
  };
  if (request.fresh || !log_.resume(take) || used_up >= most_seeds) {
    runs_.clear();
    log_.start("gate", settings_);
  }
  resumed_ = int(runs_.size());
  if (resumed_ > 0) request.on_note(fmt::format("resuming after run {}", resumed_));
}

double RunJournal::longest() const {
  double seconds = 0;
  for (const auto& [key, run] : runs_) {
    if (std::ranges::none_of(run.readings, is_lost)) seconds = std::max(seconds, run.seconds);
  }
  return seconds;
}

const SeedRun* RunJournal::find(const std::string& side, int seed) const {
  const auto found = runs_.find({side, seed});
  return found == runs_.end() ? nullptr : &found->second;
}

void RunJournal::append(const std::string& side, int seed, const SeedRun& run) {
  Json line{{"side", side}, {"seed", seed}};
  line.update(Json(run));
  log_.append(line_of(line));
  runs_[{side, seed}] = run;
}

}  // namespace lockstep::gate
