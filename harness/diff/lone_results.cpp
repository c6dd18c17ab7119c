#include "harness/diff/lone_results.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <ranges>
#include <set>
#include <tuple>
#include <utility>
#include <vector>

#include "harness/diff/roles.hpp"
#include "harness/diff/value_sample.hpp"

namespace lockstep {
namespace {

using TensorList = std::vector<const DumpTensor*>;

bool may_be_result(const DumpTensor& tensor) {
  return !tensor.attribute && tensor.count() > 0 && !may_be_fed(tensor.name, tensor.count() == 1);
}

/// One side's tensors that have no partner, and whose faults no compared tensor would show.
struct Uncovered {
  TensorList all;
  TensorList results;  ///< Those of them that are last, or are named as outputs.

  Uncovered(const Dump& dump, const std::set<const DumpTensor*>& paired,
            const std::set<const DumpTensor*>& lone) {
    const bool in_order = order_is_known(dump);
    bool covered = !in_order && std::ranges::any_of(paired, [](const DumpTensor* tensor) {
      return names_the_output(tensor->name);
    });
    bool last = in_order;
    for (const DumpTensor& tensor : std::views::reverse(dump.tensors)) {
      if (!may_be_result(tensor)) continue;
      const bool named = names_an_output(tensor.name);
      if (lone.contains(&tensor) && (named || !covered)) {
        all.push_back(&tensor);
        if (named || last) results.push_back(&tensor);
      }
      // A loss would not show an error in a small part of what it is computed from.
      if (tensor.count() == 1) continue;
      last = false;
      covered = covered || (in_order && paired.contains(&tensor));
    }
  }

  void remove(const DumpTensor* tensor) {
    std::erase(all, tensor);
    std::erase(results, tensor);
  }
};

/// Of its size and nearest in value.
const DumpTensor* likeliest_partner(const DumpTensor& result, const TensorList& candidates) {
  const ValueSample sample(result);
  const DumpTensor* best = nullptr;
  float least = HUGE_VALF;
  for (const DumpTensor* each : candidates) {
    if (each->count() != result.count()) continue;
    const float distance = sample.distance(ValueSample(*each));
    if (distance < least) std::tie(best, least) = std::pair(each, distance);
  }
  return best;
}

const DumpTensor* lone_output(const Uncovered& side) {
  const auto found = std::ranges::find_if(side.results, [](const DumpTensor* tensor) {
    return tensor->count() > 1 && names_an_output(tensor->name);
  });
  return found == side.results.end() ? nullptr : *found;
}

}  // namespace

void pair_lone_results(Matching& matching, const Dump& expected, const Dump& actual) {
  if (!matching.any_in_common()) return;
  std::set<const DumpTensor*> paired;
  std::set<const DumpTensor*> lone;
  std::map<const DumpTensor*, Matching::Pair*> pairs;
  for (Matching::Pair& pair : matching.pairs) {
    pairs[pair.expected] = &pair;
    if (pair.actual) paired.insert({pair.expected, pair.actual});
    if (!pair.actual && !pair.left_out) lone.insert(pair.expected);
  }
  for (const DumpTensor* extra : matching.extra) {
    if (!matching.leaves_out_partner(extra->name) && !matching.unpaired.contains(extra)) {
      lone.insert(extra);
    }
  }
  Uncovered left(expected, paired, lone);
  Uncovered right(actual, paired, lone);
  bool any_output = false;
  const auto join = [&](const DumpTensor* wanted, const DumpTensor* found) {
    if (!wanted || !found) return;
    *pairs[wanted] = {
        .expected = wanted, .actual = found, .by = PairedBy::place, .tentative = true};
    std::erase(matching.extra, found);
    left.remove(wanted);
    right.remove(found);
    any_output = any_output || wanted->count() > 1;
    matching.notes.push_back(
        fmt::format("{} is taken for the same result as {}", found->name, wanted->name));
  };
  // Several outputs, such as boxes and scores, need not be named as such.
  if (std::ranges::equal(left.all, right.all, {}, &DumpTensor::shape, &DumpTensor::shape)) {
    left.results = left.all;
  }
  for (const DumpTensor* result : TensorList(left.results)) {
    join(result, likeliest_partner(*result, right.all));
  }
  for (const DumpTensor* result : TensorList(right.results)) {
    join(likeliest_partner(*result, left.all), result);
  }
  // An output of another size may be a faulty one.
  if (!any_output) join(lone_output(left), lone_output(right));
}

}  // namespace lockstep
