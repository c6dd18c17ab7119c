// What an op's definition tells the harness, beside its values.

#include <cmath>

#include "engine/core/op.hpp"
#include "engine/tests/support.hpp"

namespace lockstep {
namespace {

TEST(Ops, CountTheirProducts) {
  const std::vector<std::pair<const char*, double>> calls{
      {"matmul(f32[7,5,2], f32[5,3]) transpose_a=true", 7 * 2 * 3 * 5},
      {"linear(f32[2,5], f32[3,5])", 2 * 3 * 5},
      {"conv2d(f32[5,4,3,3], f32[6,2,2,3]) groups=2", 60 * 12},
      {"conv2d_grad_input(f32[6,2,2,3], f32[5,6,2,1]) groups=2 image=[3,3]", 60 * 12},
      {"conv2d_grad_weight(f32[5,4,3,3], f32[5,6,2,1]) groups=2 kernel=[2,3]", 60 * 12},
      {"attention(f32[1,2,3,4], f32[1,2,5,4], f32[1,2,5,7])", 2 * 3 * 5 * (4 + 7)},
      {"attention_grad(f32[1,1,3,4], f32[1,1,5,4], f32[1,1,5,7], f32[1,1,3,7])", 2 * 15 * 11},
      {"gru(f32[2,5,7], f32[1,3,7], f32[1,3,1], f32[1,4], i32[2], f32[1,2,1])", 10 * 24},
      {"gru_grad(f32[2,5,1], f32[2,5,7], f32[1,3,7], f32[1,3,1], f32[1,4], i32[2], f32[1,2,1])",
       2 * 10 * 24}};
  for (const auto& [text, products] : calls) {
    const Call call = parse_call(text);
    EXPECT_EQ(find_op(call.op).products(call), products) << text;
  }
}

TEST(Ops, AGradientThatTakesXAndYNamesItsForwardOp) {
  for (const std::string& name : op_names()) {
    const OpDef& op = find_op(name);
    const auto y = std::ranges::find(op.inputs, "y", &Port::name);
    if (y == op.inputs.begin() || y == op.inputs.end()) continue;
    EXPECT_EQ(std::ssize(find_op(op.relies_on).inputs), y - op.inputs.begin()) << name;
  }
}

TEST(Ops, AnInfinitySpillsOnlyIntoThePlanesThatItsOwnGoesInto) {
  // Two images and two groups, each of one channel and two filters. The window is 2 wide.
  const std::string settings = " groups=2 pads=[0,1,0,0]";
  const std::string forward = "conv2d(f32[2,2,1,2], f32[4,1,1,2], f32[4])" + settings;
  const std::string to_x = "conv2d_grad_input(f32[4,1,1,2], f32[2,4,1,2]) image=[1,2]" + settings;
  const std::string to_w = "conv2d_grad_weight(f32[2,2,1,2], f32[2,4,1,2]) kernel=[1,2]" + settings;
  // The call, the infinity's input and place, and each result's spill: none, transform or padding.
  const std::vector<std::tuple<std::string, size_t, int64_t, std::string>> cases{
      {forward, 0, 7, "............tttt"},
      {forward, 1, 2, "..pt......pt...."},
      {forward, 1, 3, "..tt......tt...."},
      {forward, 2, 0, ""},
      {to_x, 0, 4, "..tp..tp"},
      {to_x, 0, 1, "tt..tt.."},
      {to_x, 1, 10, "....tt.."},
      {to_w, 0, 6, "....tttt"},
      {to_w, 1, 10, "..pt...."},
      {to_w, 1, 11, "..tt...."}};
  for (const auto& [text, port, place, wanted] : cases) {
    const Call call = parse_call(text);
    Inputs inputs(call.inputs.begin(), call.inputs.end());
    inputs[port][place] = HUGE_VAL;
    const Outputs outputs = evaluate(call, inputs);
    std::string spills;
    for (const Spill spill : outputs[0].spills) spills += ".tp"[size_t(spill)];
    EXPECT_EQ(spills, wanted) << text << ", input " << port << ", element " << place;
  }
}

}  // namespace
}  // namespace lockstep
