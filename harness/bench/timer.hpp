#pragma once

#include "harness/bench/subject.hpp"

namespace lockstep {

struct TimerSettings {
  int repetitions = 5;
  double seconds = 0.05;  ///< The least that a repetition lasts.
};

/// Times workloads with Google Benchmark, and collects its report. Only one may exist at a time.
class Timer {
 public:
  explicit Timer(TimerSettings settings);
  Timer(const Timer&) = delete;
  Timer& operator=(const Timer&) = delete;
  ~Timer();

  /// Warms it up, times it, and returns the median repetition's seconds for one run.
  double time(const std::string& name, Backend& backend, Workload& workload);
  /// Reports it as an error, with no time.
  void refuse(const std::string& name, const std::string& reason);
  /// Everything so far, in Google Benchmark's format.
  std::string json() const;

 private:
  class Collector;

  TimerSettings settings_;
  std::unique_ptr<Collector> collector_;
};

/// Google Benchmark writes NaN and infinity as bare words, which JSON lacks. They become null.
std::string strict_json(std::string text);

}  // namespace lockstep
