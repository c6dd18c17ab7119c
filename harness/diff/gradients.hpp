// Knows a dump's gradients, and puts them in the order in which their error flows.
#pragma once

#include <set>

#include "harness/diff/matching.hpp"

namespace lockstep {

/// The expected tensors that are gradients, by their names or their order, or else `all` that can
/// be. Puts those that were saved from the first layer on in the order of the backward pass.
std::set<const DumpTensor*> order_gradients(Matching& matching, bool all);

/// As the gradient of a bias or of a norm's weight is: all of its axes but one have size 1.
bool is_vector(const DumpTensor& tensor);

}  // namespace lockstep
