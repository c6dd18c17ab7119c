#include "engine/backends/device/stages.hpp"

namespace lockstep {

Index Stages::reserve(Index count) {
  constexpr Index alignment = 16;
  return std::exchange(floats_, floats_ + ceil_div(count, alignment) * alignment);
}

Index Stages::filled(Index count, float value) {
  const Index place = reserve(count);
  run(per_item("fill", count), place, count, value);
  return place;
}

Index Stages::load(size_t input) {
  const Index count = call_.inputs[input].count();
  const Index place = reserve(count);
  const Launch launch = is_real(call_.inputs[input].dtype)
                            ? Launch::per_item(device_, "widen", count)
                            : per_item("widen_integers", count);
  steps_.emplace_back([=](const Arguments& a) { launch(a.in(input), a.workspace, place, count); });
  return place;
}

void Stages::store(size_t output, Index place) {
  const Index count = call_.outputs[output].count();
  const Launch launch = Launch::per_item(device_, "narrow", count);
  steps_.emplace_back(
      [=](const Arguments& a) { launch(a.workspace, a.out(output), place, count); });
}

void Stages::copy(const Walk& from, const Walk& to) {
  const Launch launch = per_item("copy", from.count);
  steps_.emplace_back([=](const Arguments& a) { launch(a.workspace, a.workspace, from, to); });
}

void Stages::multiply(const Sizes& sizes, const Matrix& a, const Matrix& b, const Matrix& y,
                      bool accumulate) {
  const Product product{.rows = sizes.rows,
                        .columns = sizes.columns,
                        .depth = sizes.depth,
                        .a_row = a.transposed ? 1 : a.stride,
                        .a_depth = a.transposed ? a.stride : 1,
                        .b_depth = b.transposed ? 1 : b.stride,
                        .b_column = b.transposed ? b.stride : 1,
                        .y_start = y.start,
                        .y_row = y.stride,
                        .accumulate = accumulate ? 1 : 0};
  const Walk left = walk_of({sizes.stack}, {a.stack_stride}, a.start);
  const Walk right = walk_of({sizes.stack}, {b.stack_stride}, b.start);
  const Multiplier multiplier = device_.program.multiplier(product, left, right);
  steps_.emplace_back([=](const Arguments& arguments) { multiplier(arguments.workspace); });
}

Plan Stages::plan() {
  return {[steps = std::move(steps_)](const Arguments& a) {
            for (const auto& step : steps) step(a);
          },
          size_t(floats_) * sizeof(float)};
}

}  // namespace lockstep
