#pragma once

#include "bisect/metrics/metric.hpp"
#include "bisect/tests/support.hpp"

namespace lockstep::bisect {

/// Runs commands one after another in one folder.
class Metrics : public testing::Test {
 protected:
  Reading read(const std::string& text, const std::string& command,
               std::optional<double> time_limit = {}) const {
    const std::unique_ptr<Metric> metric = Metric::parse(text);
    const File output = File::in_memory();
    const File errors = File::in_memory();
    const fs::path tree = repo.path();
    Process process{{"sh", "-c", command}, tree, {}, time_limit};
    process.measure_memory = metric->needs_memory();
    metric->prepare(tree);
    const Termination termination = run_process(process, output, errors);
    return metric->read({termination, tree, output, errors});
  }
  /// Why there is no value.
  std::string problem(const std::string& text, const std::string& command) const {
    const Reading reading = read(text, command);
    return reading.value ? "there is a value" : reading.problem;
  }
  /// "STEP:VALUE STEP:VALUE", or else the problem.
  std::string points(const std::string& text, const std::string& command) const {
    const Reading reading = read(text, command);
    std::string all = reading.problem;
    for (size_t i = 0; i < reading.curve.steps.size(); ++i) {
      all +=
          fmt::format("{}{}:{}", i > 0 ? " " : "", reading.curve.steps[i], reading.curve.values[i]);
    }
    return all;
  }
  /// A command that writes the file anew.
  std::string writing(const std::string& file, const std::string& bytes) {
    const fs::path source = repo.beside(fmt::format("source{}", ++sources_));
    File::create(source).write(bytes);
    return fmt::format("mkdir -p \"$(dirname {0})\"; cat '{1}' >{0};", file, source.string());
  }

  ScratchRepository repo;

 private:
  int sources_ = 0;
};

}  // namespace lockstep::bisect
