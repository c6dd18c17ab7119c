// What a gate knows of one revision. A baseline is one of these in a file.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "bisect/stats/drift.hpp"
#include "harness/bench/subject.hpp"

namespace lockstep::gate {

using bisect::Estimate;
using bisect::Outcome;

/// One result of `check`.
struct Checked {
  std::string case_id;
  std::string backend;
  std::string kernel;
  std::string op;
  std::string layer;
  std::string status;
  double used = 0;
  std::vector<std::string> details;

  bool failed() const { return status == "fail" || status == "crashed" || status == "hung"; }
  bool ran() const { return status != "declined" && status != "unavailable"; }
};

struct Checks {
  std::vector<Checked> results;
  /// Why some cases could not be checked.
  std::vector<std::string> errors;
};

/// By epoch. It is short of epochs if the training stopped being finite.
struct Curve {
  std::vector<double> loss;
  std::vector<double> accuracy;
};

struct Training {
  std::string network;
  std::string backend;
  int64_t examples = 0;
  int64_t epochs = 0;
  std::vector<Curve> curves;  ///< From seed 1 on.
};

/// The times of a benchmark. For "util/NETWORK/BACKEND" they are the seconds that pass for each in
/// which the device is busy.
struct Timing {
  /// How `bench` was run for it. The benchmark is empty if another program was.
  std::string benchmark;
  std::string backend;
  std::string dtype = "f32";
  int threads = 0;
  std::string wait_policy;

  std::string label;
  std::string error;  ///< Why it has no time.
  std::vector<double> seconds;
  /// The logarithm of the time, for a file that has only the mean and the deviation.
  std::optional<Estimate> summary;
  std::vector<double> yardstick;
  std::vector<CallProfile> calls;

  bool is_busy_time() const { return benchmark.starts_with("util/"); }
};

/// What has to be the same for times to be comparable.
using Machine = std::map<std::string, std::string>;

/// What is measured. A baseline remembers it, for the gates that use it.
struct Scope {
  std::vector<std::string> filters;
  std::vector<std::string> backends;
  std::vector<std::string> sections;  ///< Of "error", "accuracy", "speed" and "busy".
  std::string suite;
  std::string data;
};

struct Record {
  std::string commit;
  Machine machine;
  Scope scope;
  Checks checks;
  /// A digest of each case's golden.
  std::map<std::string, std::string> goldens;
  std::map<std::string, Training> trainings;
  std::map<std::string, Timing> timings;
};

/// One thing that was compared.
struct Comparison {
  /// "check", "error", "coverage", "placement", "golden", "accuracy", "loss", "stability", "speed",
  /// "busy", "build"
  std::string kind;
  std::string name;
  Outcome outcome = Outcome::pass;
  std::string summary;
  std::vector<std::string> details;
  std::optional<double> before;
  std::optional<double> after;
  /// The smallest change that it could have seen. For speed and loss it is a share.
  std::optional<double> detectable;
  std::string layer;
  std::string kernel;
};

using Comparisons = std::vector<Comparison>;

}  // namespace lockstep::gate
