// The metrics that a run logs, one to a file. Each throws InputError if its text is wrong.
#pragma once

#include "bisect/metrics/series.hpp"

namespace lockstep::bisect {

using MaybeWindow = std::optional<Window>;

/// `FILE#KEY`
struct Place {
  std::string file;
  std::string key;
};

std::unique_ptr<Metric> regex_metric(const std::string& pattern, const MaybeWindow& window);
std::unique_ptr<Metric> json_metric(const Place& place, const MaybeWindow& window);
std::unique_ptr<Metric> jsonl_metric(const Place& place, const MaybeWindow& window);
std::unique_ptr<Metric> csv_metric(const Place& place, const MaybeWindow& window);
std::unique_ptr<Metric> tensorboard_metric(const Place& place, const MaybeWindow& window);

}  // namespace lockstep::bisect
