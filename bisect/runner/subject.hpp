#pragma once

#include "bisect/metrics/metric.hpp"
#include "bisect/runner/files_opened.hpp"

namespace lockstep::bisect {

/// The seed of every run whose dump is read.
constexpr int dump_seed = 1;

struct RunOptions {
  fs::path folder;
  int seed = dump_seed;
  /// The command's output is kept here, with the endings .out and .err, unless this is empty.
  fs::path logs;
  /// A folder, which is emptied, for a copy of the dump.
  fs::path keep_dump;
  std::vector<std::string> environment;
  std::optional<double> time_limit;
  std::function<void()> on_wait;
  /// The user's own. If it is set, the run is watched for what it opens there and in its folder.
  fs::path working_tree;
};

/// What a run left.
struct Observation {
  Termination termination;
  std::string failure;            ///< How it failed, if it did.
  std::vector<Reading> readings;  ///< One for each metric.
  /// The copy of the dump, if one was asked for, or else why there is none.
  fs::path dump;
  std::string dump_problem;
  std::optional<FilesOpened> files_opened;  ///< If they were to be watched, and could be.
};

/// The thing under test: a shell command that is run with a seed in $LOCKSTEP_RUN, and leaves
/// metrics and perhaps a dump.
class Subject {
 public:
  /// Throws InputError for a metric that is not valid.
  Subject(std::string command, const std::vector<std::string>& metrics,
          const std::string& dump = "", std::string launcher = "");

  Observation run(const RunOptions& options) const;
  /// What a copy of the dump is called in `keep_dump`.
  fs::path dump_name() const { return dump_.filename(); }

 private:
  std::string command_;
  std::vector<std::unique_ptr<Metric>> metrics_;
  fs::path dump_;
  std::string launcher_;
};

/// The `given` limit, or ten times the `longest` so far. There is none until something has
/// finished, since nothing says how long is too long.
std::optional<double> time_limit(std::optional<double> given, double longest, double least);

}  // namespace lockstep::bisect
