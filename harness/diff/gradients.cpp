#include "harness/diff/gradients.hpp"

#include <algorithm>
#include <span>
#include <string>
#include <vector>

#include "harness/diff/roles.hpp"
#include "harness/tensors/other_files.hpp"

namespace lockstep {
namespace {

using Pairs = std::span<Matching::Pair>;

/// Positive if the numbers in neighbouring names mostly rise, and negative if they fall.
int direction(Pairs pairs) {
  int balance = 0;
  for (size_t i = 1; i < pairs.size(); ++i) {
    const std::string& before = pairs[i - 1].expected->name;
    const std::string& after = pairs[i].expected->name;
    if (differ_in_number(before, after)) balance += naturally_before(before, after) ? 1 : -1;
  }
  return balance;
}

/// A loss and then parameters from the last layer to the first: nobody saves weights like that.
bool is_backward_pass(Pairs pairs) {
  if (pairs.size() < 3) return false;
  const DumpTensor& first = *pairs[0].expected;
  return first.count() == 1 && formats::has_word(first.name, "loss") &&
         direction(pairs.subspan(1)) < 0;
}

/// "step3" of "step3/grad/fc1". Each step has a backward pass of its own.
std::string step_of(const std::string& name) {
  constexpr const char* digits = "0123456789";
  const std::string start =
      name.substr(0, name.find_first_not_of(digits, name.find_first_of(digits)));
  return formats::has_word(start, "step iter iteration epoch") ? start : "";
}

}  // namespace

std::set<const DumpTensor*> order_gradients(Matching& matching, bool all) {
  std::vector<Matching::Pair>& pairs = matching.pairs;
  all = all || is_backward_pass(pairs);
  std::set<const DumpTensor*> gradients;
  for (const Matching::Pair& pair : pairs) {
    const DumpTensor& tensor = *pair.expected;
    const bool forward = names_what_is_fed(tensor.name) || names_an_output(tensor.name);
    if (!tensor.attribute && (names_a_gradient(tensor.name) || (all && !forward))) {
      gradients.insert(&tensor);
    }
  }
  bool reversed = false;
  for (auto run = pairs.begin(); run != pairs.end();) {
    const std::string step = step_of(run->expected->name);
    const auto end = std::find_if(run, pairs.end(), [&](const Matching::Pair& pair) {
      return !gradients.contains(pair.expected) || step_of(pair.expected->name) != step;
    });
    if (direction({run, end}) > 0) {
      std::reverse(run, end);
      reversed = true;
    }
    run = std::max(end, run + 1);
  }
  if (reversed) matching.order += ", but gradients from the last layer to the first";
  return gradients;
}

bool is_vector(const DumpTensor& tensor) {
  return !tensor.shape.empty() && std::ranges::max(tensor.shape) == tensor.count();
}

}  // namespace lockstep
