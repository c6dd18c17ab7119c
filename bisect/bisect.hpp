#pragma once

#include <functional>
#include <map>

#include "bisect/git/repository.hpp"
#include "bisect/runner/subject.hpp"
#include "bisect/search/hunt.hpp"
#include "engine/base/error.hpp"

namespace lockstep::bisect {

/// Takes the metric's place: whether a run with one fixed seed passes a test.
struct Question {
  std::string name;
  int seed = dump_seed;
  bool reads_dump = false;
  /// 0 if it passes, and 1 with the problem if not.
  std::function<Reading(const Observation&)> answer;
};

/// Whether the metric has a value with this seed.
Question presence_of(const std::string& metric, int seed);

struct Request {
  fs::path repository = ".";
  std::string good;
  std::string bad;
  /// Both go through `sh -c` in a checkout of the commit. There need be no build.
  std::string build;
  std::string run;
  /// A command such as `srun -p gpu`, through which each build and run is started.
  std::string launcher;
  std::string metric = "exit";
  std::optional<Question> question;
  std::string dump;  ///< The tensors that a run writes.
  std::string unit;  ///< Of the metric, for messages. That of `time` is known.
  Worse worse = Worse::unknown;
  bool first_parent = false;
  bool after_gate = false;  ///< One has failed, so ends that seem alike are no all-clear.
  /// In seconds. By default they follow from those that have finished.
  std::optional<double> timeout;
  std::optional<double> build_timeout;
  int max_runs = default_max_runs;
  fs::path work;       ///< For checkouts and journals. By default it is in the user's cache.
  bool fresh = false;  ///< Use no earlier run or build.
};

struct Progress {
  int run = 0;
  Purpose purpose = Purpose::ends;
  std::string_view activity;
  std::string commit;
  int suspects_left = 0;
  int suspects = 0;
};

/// Any of these may be left empty.
struct Listener {
  std::function<void(const Progress&)> progress;
  std::function<void(const std::string&)> note;
  std::function<void(const std::string&)> warning;
};

struct Report {
  std::string metric;
  std::string unit;  ///< With a space before it, or empty.
  Findings findings;
  Range range;                                ///< Gives the commit for each number in the findings.
  std::map<int, std::string> untestable;      ///< Each with the reason.
  std::map<int, std::vector<double>> values;  ///< What each commit's runs gave.
  std::vector<std::string> warnings;
  int runs = 0;
  int resumed_runs = 0;  ///< Those of `runs` that came from the journal.
  int builds = 0;
  fs::path journal;
  fs::path checkouts;
  std::optional<double> time_limit;  ///< Of a further run.
  bool is_question = false;

  bool counts_failures() const { return metric == "exit" || is_question; }
  /// Where a commit that was run lies built, for a closer look at a culprit and its parent.
  fs::path checkout(int commit) const { return checkouts / range.commits[commit].hash; }
};

/// Finds the commits that made the metric worse, going on from an unfinished hunt with the same
/// request. Throws InputError for bad input.
Report find_culprits(const Request& request, const Listener& listener = {});

}  // namespace lockstep::bisect
