#pragma once

#include <memory>

#include "bisect/stats/curve.hpp"
#include "engine/base/process.hpp"

namespace lockstep::bisect {

/// What one run gave.
struct Reading {
  std::optional<double> value;
  /// Why there is no value, or how the run failed. Empty if all went well.
  std::string problem;
  bool untestable = false;
  Curve curve;  ///< Empty unless the metric has a value for each step.
};

struct FinishedRun {
  Termination termination;
  const fs::path& tree;
  const File& output;
  const File& errors;
};

/// Turns a run into a number.
class Metric {
 public:
  /// One of those in docs/metrics.md. Throws InputError for anything else.
  static std::unique_ptr<Metric> parse(const std::string& text);
  virtual ~Metric() = default;

  /// Whether the run must be started with `Process::measure_memory`.
  virtual bool needs_memory() const { return false; }
  /// Called before each run. It may open the logs that earlier runs left in the tree.
  virtual void prepare(const fs::path& /*tree*/) {}
  Reading read(const FinishedRun& run) const;

 private:
  virtual Reading extract(const FinishedRun& run) const = 0;
};

}  // namespace lockstep::bisect
