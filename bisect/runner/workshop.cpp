#include "bisect/runner/workshop.hpp"

#include <fcntl.h>

#include <algorithm>
#include <chrono>
#include <fstream>

#include "bisect/git/checkout.hpp"
#include "bisect/system/error.hpp"
#include "bisect/system/text.hpp"

namespace lockstep::bisect {
namespace {

/// Outside the user's checkout, where build tools that search upward would find their files.
fs::path default_folder(const Repository& repository) {
  const char* cache = std::getenv("XDG_CACHE_HOME");
  const char* home = std::getenv("HOME");
  const bool has_cache = cache != nullptr && *cache == '/';
  if (!has_cache && (home == nullptr || *home != '/')) {
    throw Error("HOME is not set, so name a folder for the builds with --work");
  }
  return (has_cache ? fs::path(cache) : fs::path(home) / ".cache") / "lockstep/bisect" /
         (repository.top().filename().string() + "-" + digest(repository.top().string()));
}

fs::path make_folder(const fs::path& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) throw Error("{}: cannot make the work folder: {}", folder.string(), error.message());
  return fs::canonical(folder);
}

/// There is none until something has finished, since nothing says how long is too long.
std::optional<double> time_limit(std::optional<double> given, double longest, double least) {
  if (given || longest == 0) return given;
  return std::max(10 * longest, least);
}

fs::path beside(const fs::path& tree, const char* ending) { return fs::path(tree) += ending; }

}  // namespace

Workshop::Workshop(const Request& request, const Repository& repository, const Range& range)
    : request_(request),
      repository_(repository),
      range_(range),
      metric_(Metric::parse(request.metric)),
      folder_(make_folder(request.work.empty() ? default_folder(repository) : request.work)),
      checkouts_(folder_ / ("builds-" + digest(request.build))),
      lock_(folder_ / "hunt.lock", O_RDWR | O_CREAT) {
  if (!lock_.try_lock()) {
    throw Error("{}: another hunt is at work there; wait for it, or give this one its own --work",
                folder_.string());
  }
}

void Workshop::discard_builds() { fs::remove_all(checkouts_); }

Entry Workshop::perform(const Step& step, int run_number, const OnActivity& on_activity) {
  // The commands may rely on the good checkout, and it may have been deleted before a resume.
  if (step.commit != range_.good) {
    Entry good{{{range_.good}}};
    build(good, on_activity);
    if (good.run.untestable) throw Error("the good end no longer builds: {}", good.problem);
  }
  Entry entry{{step}};
  build(entry, on_activity);
  if (entry.run.untestable) return entry;

  on_activity("running");
  Process process = shell(request_.run, step.commit);
  process.environment.push_back(fmt::format("LOCKSTEP_RUN={}", run_number));
  process.time_limit = time_limit(request_.timeout, longest_run_, 60);
  process.on_wait = [&] { on_activity("running"); };
  const File output = File::create(beside(process.folder, ".out"));
  const File errors = File::create(beside(process.folder, ".err"));
  std::optional<FootprintWatch> watch;
  const bool is_end = step.commit == range_.good || step.commit == range_.bad;
  if (is_end && !footprints_.contains(step.commit)) watch.emplace(process.folder);

  metric_->prepare(process.folder);
  const Termination termination = run_process(process, output, errors);
  if (watch) footprints_[step.commit] = watch->finish();
  const Reading reading = metric_->read({termination, process.folder, output, errors});
  entry.run.value = reading.value;
  entry.run.untestable = reading.untestable;
  entry.run.seconds = termination.seconds;
  entry.problem = reading.problem;
  return entry;
}

void Workshop::build(Entry& entry, const OnActivity& on_activity) {
  Process process = shell(request_.build, entry.run.step.commit);
  const fs::path marker = beside(process.folder, ".built");
  double seconds = 0;
  if (fs::exists(process.folder) && std::ifstream(marker) >> seconds) {
    longest_build_ = std::max(longest_build_, seconds);
    return;
  }

  // Anything that is there was interrupted or failed.
  on_activity("building");
  fs::remove(marker);
  fs::remove_all(process.folder);
  const auto start = std::chrono::steady_clock::now();
  const std::string& hash = range_.commits[entry.run.step.commit].hash;
  entry.problem = check_out(repository_, hash, process.folder).value_or("");
  if (entry.problem.empty() && !request_.build.empty()) {
    process.time_limit = time_limit(request_.build_timeout, longest_build_, 1800);
    process.on_wait = [&] { on_activity("building"); };
    const fs::path log_file = beside(process.folder, ".log");
    const File log = File::create(log_file);
    const Termination termination = run_process(process, log, log);
    if (!termination.succeeded()) {
      entry.problem =
          fmt::format("the build {}; see {}", failure_in(termination, log), log_file.string());
    }
  }
  entry.run.build_seconds =
      std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  entry.run.untestable = !entry.problem.empty();
  if (!entry.run.untestable) {
    File::create(marker).write(fmt::format("{}\n", entry.run.build_seconds));
  }
}

Process Workshop::shell(const std::string& command, int commit) const {
  return {{"sh", "-c", command},
          tree(commit),
          {"PWD=" + tree(commit).string(), "LOCKSTEP_GOOD_CHECKOUT=" + tree(range_.good).string()}};
}

void Workshop::observe(const Entry& entry) {
  if (!entry.run.untestable) longest_build_ = std::max(longest_build_, entry.run.build_seconds);
  if (entry.problem.empty()) longest_run_ = std::max(longest_run_, entry.run.seconds);
}

std::optional<std::string> Workshop::warning() const {
  if (footprints_.size() < 2) return std::nullopt;
  const std::optional<Footprint>& good = footprints_.at(range_.good);
  const std::optional<Footprint>& bad = footprints_.at(range_.bad);
  if (!good || !bad) return std::nullopt;
  return same_program_warning(*good, *bad, request_.run);
}

}  // namespace lockstep::bisect
