#include "bisect/runner/commit_runner.hpp"

#include <algorithm>

#include "engine/base/error.hpp"
#include "engine/base/temporary_folder.hpp"

namespace lockstep::bisect {

CommitRunner::CommitRunner(const Request& request, const Repository& repository, const Range& range)
    : request_(request),
      range_(range),
      working_tree_(repository.top()),
      subject_(request.run, {request.metric}, request.dump, request.launcher),
      builds_(repository, request.work, request.build, range.commits[range.good].hash,
              request.launcher) {}

Entry CommitRunner::perform(const Step& step, int run_number, const OnActivity& on_activity) {
  // The commands may rely on the good checkout, and it may have been deleted before a resume.
  if (step.commit != range_.good) {
    Entry good{{{range_.good}}};
    build(good, on_activity);
    if (good.run.untestable) fail("the good end no longer builds: {}", good.problem);
  }
  Entry entry{{step}};
  build(entry, on_activity);
  if (entry.run.untestable) return entry;

  const bool is_end = step.commit == range_.good || step.commit == range_.bad;
  const bool is_first = is_end && !has_run(step.commit);
  const auto opened = run_in(tree(step.commit), run_number, on_activity, entry, is_first);
  if (is_first) files_opened_[step.commit] = opened;
  return entry;
}

std::optional<FilesOpened> CommitRunner::run_in(const fs::path& folder, int run_number,
                                                const OnActivity& on_activity, Entry& entry,
                                                bool watched) {
  on_activity("running");
  const std::optional<Question>& question = request_.question;
  std::optional<TemporaryFolder> scratch;
  if (question && question->reads_dump) scratch.emplace(builds_.checkouts() / "dump-");
  const Observation seen = subject_.run({.folder = folder,
                                         .seed = question ? question->seed : run_number,
                                         .logs = folder,
                                         .keep_dump = scratch ? *scratch / "copy" : "",
                                         .environment = {good_checkout_variable(tree(range_.good))},
                                         .time_limit = run_limit(),
                                         .on_wait = [&] { on_activity("running"); },
                                         .working_tree = watched ? working_tree_ : ""});
  const Reading reading = question ? question->answer(seen) : seen.readings[0];
  entry.run.value = reading.value;
  entry.run.untestable = reading.untestable;
  entry.run.seconds = seen.termination.seconds;
  entry.problem = reading.problem;
  return seen.files_opened;
}

void CommitRunner::build(Entry& entry, const OnActivity& on_activity) {
  const Build build =
      builds_.of_commit(range_.commits[entry.run.step.commit].hash,
                        {.environment = {good_checkout_variable(tree(range_.good))},
                         .time_limit = time_limit(request_.build_timeout, longest_build_, 1800),
                         .on_wait = [&] { on_activity("building"); }});
  if (build.cached) longest_build_ = std::max(longest_build_, build.seconds);
  entry.run.build_seconds = build.cached ? 0 : build.seconds;
  entry.problem = build.problem;
  entry.run.untestable = !build.problem.empty();
}

void CommitRunner::observe(const Entry& entry) {
  if (!entry.run.untestable) longest_build_ = std::max(longest_build_, entry.run.build_seconds);
  // A printed value shows that the run did not hang, whatever its exit code.
  const bool printed = entry.run.value && !request_.question && request_.metric != "exit" &&
                       request_.metric != "time";
  if (entry.problem.empty() || printed) longest_run_ = std::max(longest_run_, entry.run.seconds);
}

const FilesOpened* CommitRunner::opened_by(int end) const {
  if (!has_run(end)) return nullptr;
  const std::optional<FilesOpened>& files = files_opened_.at(end);
  return files ? &*files : nullptr;
}

std::optional<std::string> CommitRunner::seen_wrong_program() const {
  const FilesOpened* good = opened_by(range_.good);
  const FilesOpened* bad = opened_by(range_.bad);
  return good && bad ? wrong_program(*good, *bad, request_.run) : std::nullopt;
}

bool CommitRunner::ends_read_alike() const {
  const FilesOpened* good = opened_by(range_.good);
  const FilesOpened* bad = opened_by(range_.bad);
  return good && bad && good->inputs == bad->inputs;
}

bool CommitRunner::needs_no_checkout(int run_number, const OnActivity& on_activity) {
  if (opened_by(range_.good) && opened_by(range_.bad)) return false;
  const TemporaryFolder outer(builds_.checkouts() / "empty-");
  fs::create_directory(outer / "checkout");
  Entry entry;
  run_in(outer / "checkout", run_number, on_activity, entry);
  return entry.problem.empty();
}

}  // namespace lockstep::bisect
