#include "bisect/metrics/metric.hpp"

#include "bisect/metrics/formats.hpp"
#include "engine/base/error.hpp"

namespace lockstep::bisect {
namespace {

// The codes of `git bisect run` and of the shell.
constexpr int cannot_test = 125;
constexpr int cannot_execute = 126;
constexpr int not_found = 127;

class ExitMetric final : public Metric {
  Reading extract(const FinishedRun& run) const override {
    return {run.termination.succeeded() ? 0 : 1, failure_of(run)};
  }
};

class TimeMetric final : public Metric {
  Reading extract(const FinishedRun& run) const override {
    // A run that fails early is not fast, but one that hangs is slow.
    if (!run.termination.succeeded() && !run.termination.hung) return no_value(run, "");
    return {run.termination.seconds, failure_of(run)};
  }
};

class MemoryMetric final : public Metric {
  bool needs_memory() const override { return true; }

  Reading extract(const FinishedRun& run) const override {
    // A run that did not finish may not have reached its peak.
    const Termination& end = run.termination;
    if (!end.succeeded() || !end.memory_measured || end.peak_memory <= 0) {
      return no_value(run, "the run's memory was not measured");
    }
    return {double(end.peak_memory)};
  }
};

struct FileFormat {
  std::string_view prefix;
  const char* key;
  const char* example;
  std::unique_ptr<Metric> (*make)(const Place&, const MaybeWindow&);
};

constexpr std::array file_formats{
    FileFormat{"json:", "pointer", "out.json#/loss", json_metric},
    FileFormat{"jsonl:", "key", "log.jsonl#loss", jsonl_metric},
    FileFormat{"csv:", "column", "log.csv#loss", csv_metric},
    FileFormat{"tensorboard:", "tag", "runs#train/loss", tensorboard_metric}};

}  // namespace

std::unique_ptr<Metric> Metric::parse(const std::string& text) {
  std::string name = text;
  const MaybeWindow window = take_window(name);
  const std::string argument = name.substr(name.find(':') + 1);
  if (name.starts_with("regex:")) return regex_metric(argument, window);
  for (const FileFormat& format : file_formats) {
    if (!name.starts_with(format.prefix)) continue;
    const size_t mark = argument.find('#');
    // The empty pointer is the whole document.
    const bool has_key =
        mark != std::string::npos && (mark + 1 < argument.size() || format.prefix == "json:");
    require(mark > 0 && has_key, "the metric '{}' needs a file and a {}, as in {}{}", text,
            format.key, format.prefix, format.example);
    return format.make({argument.substr(0, mark), argument.substr(mark + 1)}, window);
  }
  require(name == "exit" || name == "time" || name == "memory",
          "unknown metric '{}'; use exit, time, memory, regex:PATTERN, json:FILE#POINTER, "
          "jsonl:FILE#KEY, csv:FILE#COLUMN or tensorboard:PATH#TAG",
          text);
  require(!window, "the metric '{}' has no steps, so it takes no window", name);
  if (name == "exit") return std::make_unique<ExitMetric>();
  if (name == "time") return std::make_unique<TimeMetric>();
  return std::make_unique<MemoryMetric>();
}

Reading Metric::read(const FinishedRun& run) const {
  const int code = run.termination.code;
  if (code == cannot_test) return {std::nullopt, failure_of(run), true};
  // A command that never started has not failed its test.
  if (code == cannot_execute || code == not_found) return no_value(run, "");
  return extract(run);
}

}  // namespace lockstep::bisect
