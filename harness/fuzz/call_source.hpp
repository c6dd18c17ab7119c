#pragma once

#include "harness/fuzz/call_spec.hpp"
#include "harness/fuzz/fuzz.hpp"

namespace lockstep {

/// One of a spec's calls, with its inputs.
struct Draw {
  CallSpec spec;
  SavedCall saved;
};

/// The spec's case with this id. Nothing, if it has none or its inputs cannot be made.
std::optional<Draw> realize(const CallSpec& spec, const std::string& id);

class CallSource {
 public:
  CallSource(const Catalog& catalog, const FuzzPlan& plan);

  /// Whether some case makes calls of the op.
  bool covers(const std::string& op) const { return files_of_.contains(op); }
  /// Nothing, if many attempts gave no call that is small enough and of the right type.
  std::optional<Draw> draw(const std::string& op, int64_t number) const;

 private:
  std::optional<Draw> attempt(const std::string& op, int64_t number, Random& random) const;

  const FuzzPlan& plan_;
  std::map<std::string, std::vector<std::shared_ptr<const Setting>>> files_of_;
};

}  // namespace lockstep
