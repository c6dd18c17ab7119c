#pragma once

#include "harness/results/json.hpp"

namespace lockstep::gate {

/// What a failed gate tells `bisect --from`. What does not apply is empty or 0.
struct BisectPlan {
  std::string repo;
  std::string work;
  std::string good;
  std::string bad;
  std::string build;
  std::string run;
  std::string metric;
  std::string worse;
  std::string dump;
  std::string golden;
  int lost_seed = 0;  ///< The question is when this seed stopped giving a value.
  int timeout = 0;
};

void to_json(Json& json, const BisectPlan& plan);

/// From a gate's result. Throws InputError if it has none.
BisectPlan read_bisect_plan(const std::string& file);

}  // namespace lockstep::gate
