#include "harness/gate/runs/journal.hpp"

#include <fcntl.h>

#include <set>

#include "bisect/git/git.hpp"
#include "bisect/runner/build_identity.hpp"
#include "bisect/runner/builds.hpp"
#include "bisect/runner/files_opened.hpp"
#include "engine/base/text.hpp"

namespace lockstep::gate {

RunJournal::RunJournal(const RunRequest& request, const fs::path& work, const Json& code)
    : settings_(line_of({{"run", request.command},
                         {"metrics", request.metrics()},
                         {"dump", request.dump},
                         {"timeout", request.timeout.value_or(0)},
                         {"code", code}})),
      folder_(bisect::work_folder({}, work / ("gate-" + digest(settings_)))),
      lock_(folder_ / "lock", O_RDWR | O_CREAT),
      log_(folder_ / "journal.jsonl", "lockstep-gate", 1) {
  require(lock_.try_lock(), "{}: the same gate is already at work there", folder_.string());
  const auto take = [&](const std::string& text) {
    const Json line = Json::parse(text);
    runs_[{line.at("side").get<std::string>(), line.at("seed").get<int>()}] =
        seed_run_of(line, request.goals.size());
  };
  if (request.fresh || !log_.resume(take)) {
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

std::string state_of_code(const fs::path& folder, const fs::path& work,
                          const std::string& command) {
  static const std::set<fs::path> code{".py", ".so",  ".sh", ".c",  ".cc", ".cpp", ".cu",
                                       ".h",  ".hpp", ".rs", ".jl", ".R",  ".js"};
  static const std::set<fs::path> settings{".yaml", ".yml", ".toml", ".cfg", ".ini", ".gin"};
  const bisect::Git git{folder};
  std::string state = bisect::build_identity(command, "") +
                      git.attempt({"rev-parse", "HEAD"}).value_or("") +
                      git.attempt({"diff-index", "--patch", "--binary", "HEAD"}).value_or("");
  std::set<std::string> stamps;
  std::error_code gone;
  for (const fs::path& each : bisect::own_folders(folder, work)) {
    for (const fs::directory_entry& entry : fs::directory_iterator(each, gone)) {
      const fs::path& path = entry.path();
      const bool is_named = settings.contains(path.extension()) &&
                            command.find(path.stem().string()) != std::string::npos;
      if (!is_named && !code.contains(path.extension()) && !bisect::is_program(path)) continue;
      stamps.insert(fmt::format("{} {} {}", path.string(), entry.file_size(gone),
                                entry.last_write_time(gone).time_since_epoch().count()));
    }
  }
  for (const std::string& stamp : stamps) state += '\n' + stamp;
  return digest(state);
}

}  // namespace lockstep::gate
