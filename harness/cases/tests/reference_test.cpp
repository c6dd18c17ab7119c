// Checks on the oracle that do not depend on any kernel or golden.

#include <cmath>
#include <set>

#include "engine/tests/support.hpp"
#include "harness/cases/catalog.hpp"
#include "harness/cases/tests/gradients.hpp"

namespace lockstep {
namespace {

/// Ties, kinks and values that are not finite have no derivative to approximate.
bool is_smooth(const OpCase& test) {
  return !matches(test.id, {"special", "ties", "masked", "minus_infinity"});
}

void expect_finite_differences(const OpCase& test) {
  const OpDef& op = find_op(test.call.op);
  const Inputs inputs = test.make_inputs();
  Tensor dy(TensorType{DType::f64, test.call.outputs[0].shape});
  for (int64_t i = 0; i < dy.count(); ++i) dy[i] = std::cos(double(i * i));
  const Tensors results = forward_and_backward(op.name, inputs, test.call.attributes, dy);
  ASSERT_TRUE(results.contains("d" + op.inputs[0].name)) << test.id;

  for (size_t port = 0; port < inputs.size(); ++port) {
    const auto gradient = results.find("d" + op.inputs[port].name);
    for (int64_t i = 0; gradient != results.end() && i < inputs[port].count(); ++i) {
      const auto objective = [&](double shift) {
        Inputs moved = inputs;
        moved[port][i] += shift;
        const Expected y = evaluate(test.call, moved)[0];
        double total = 0;
        for (int64_t j = 0; j < y.count(); ++j) total += y[j].value * dy[j];
        return total;
      };
      const double h = 0x1p-20;
      const double slope = (objective(h) - objective(-h)) / (2 * h);
      ASSERT_NEAR(gradient->second[i], slope, 1e-6 * (1 + std::abs(slope)))
          << test.id << ": " << gradient->first << " at " << i;
    }
  }
}

TEST(Reference, EveryGradientRuleMatchesFiniteDifferences) {
  std::set<std::string> unchecked;
  for (const OpDef& op : registered<OpDef>()) {
    if (op.gradient) unchecked.insert(op.name);
  }
  for (const CaseFile& file : load_catalog(shipped("cases"), shipped("golden")).files) {
    for (const OpCase& test : file.ops) {
      if (!test.pinned || !find_op(test.call.op).gradient || !is_smooth(test)) continue;
      expect_finite_differences(test);
      unchecked.erase(test.call.op);
    }
  }
  EXPECT_THAT(unchecked, testing::IsEmpty());
}

}  // namespace
}  // namespace lockstep
