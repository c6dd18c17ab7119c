#include "harness/diff/noise_run.hpp"

#include <algorithm>
#include <set>
#include <string>

#include "engine/base/error.hpp"
#include "harness/diff/judge.hpp"
#include "harness/diff/roles.hpp"

namespace lockstep {
namespace {

bool agree_under(const ToleranceOverrides& rule, const DumpTensor& a, const DumpTensor& b) {
  return judge_pair(a, b, Tolerances(rule), {}, false, unreported).passed;
}

}  // namespace

NoiseRun pair_noise(const Dump& expected, const Dump& actual, const Matching& under_test,
                    const Dump& noise, const std::vector<NameRule>& map) {
  Matching matching = match_tensors(expected, noise, {});
  if (!map.empty() && match_tensors(actual, noise, {}).extra.size() < matching.extra.size()) {
    matching = match_tensors(expected, noise, map);
  }
  std::set<std::string> origins;
  for (const DumpTensor& tensor : actual.tensors) origins.insert(tensor.origin);
  NoiseRun run;
  for (const Matching::Pair& pair : matching.pairs) {
    if (!pair.actual || !have_same_shape(*pair.expected, *pair.actual)) continue;
    // A file of one tensor is what the user asked about, whatever it is called.
    if (!expected.nameless && names_what_is_fed(pair.expected->name)) {
      // It may have been rounded to any type.
      require(agree_under({.precision = parse_precision("bf16")}, *pair.expected, *pair.actual),
              "--noise {} is a run on other data: its {} differs from that of {}", noise.path,
              pair.actual->name, expected.path);
      continue;
    }
    require(!origins.contains(pair.actual->origin),
            "--noise {} is the run under test, which would excuse itself: give a run that is known "
            "to be correct",
            noise.path);
    run[pair.expected] = pair.actual;
  }
  require(!run.empty(), "--noise {} has no tensor with the name and shape of a computed one in {}",
          noise.path, expected.path);
  const bool is_copy = std::ranges::all_of(under_test.pairs, [&](const Matching::Pair& pair) {
    const auto found = run.find(pair.expected);
    return !pair.actual || found == run.end() ||
           agree_under({.exact = true}, *pair.actual, *found->second);
  });
  return is_copy ? NoiseRun() : run;
}

}  // namespace lockstep
