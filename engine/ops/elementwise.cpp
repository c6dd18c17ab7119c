// relu:       y = max(x, 0), and NaN stays NaN
// relu_grad:  dx = 0 where y <= 0, else dy
// add:        y = a + b, for equal shapes
// increment:  count += 1, in place

#include "engine/core/gradient.hpp"
#include "engine/core/op.hpp"

namespace lockstep {
namespace {

const Register<OpDef> relu({
    .name = "relu",
    .inputs = {{"x"}},
    .outputs = {{"y"}},
    .shapes = same_shapes,
    .reference =
        [](const Call&, const Inputs& in, Outputs& out) {
          for (int64_t i = 0; i < in[0].count(); ++i) out[0][i] = in[0][i] <= 0 ? 0 : in[0][i];
        },
    .gradient = [](GradientBuilder& g) { g.derive(0, "relu_grad", {g.output(0), g.dy()}); },
});

const Register<OpDef> relu_grad({
    .name = "relu_grad",
    .inputs = {{"y"}, {"dy"}},
    .outputs = {{"dx"}},
    .shapes = same_shapes,
    .reference =
        [](const Call&, const Inputs& in, Outputs& out) {
          for (int64_t i = 0; i < in[0].count(); ++i) out[0][i] = in[0][i] <= 0 ? 0 : in[1][i];
        },
});

const Register<OpDef> add({
    .name = "add",
    .inputs = {{"a"}, {"b"}},
    .outputs = {{"y"}},
    .shapes = same_shapes,
    .reference =
        [](const Call&, const Inputs& in, Outputs& out) {
          for (int64_t i = 0; i < in[0].count(); ++i) out[0][i] = Approx(in[0][i]) + in[1][i];
        },
    .gradient =
        [](GradientBuilder& g) {
          g.set(0, g.dy());
          g.set(1, g.dy());
        },
    .exact_on_integers = true,
});

const Register<OpDef> increment({
    .name = "increment",
    .inputs = {{.name = "count", .rank = 0, .integer = true}},
    .outputs = {{.name = "count", .integer = true}},
    .shapes = same_shapes,
    .reference = [](const Call&, const Inputs& in, Outputs& out) { out[0][0] = in[0][0] + 1; },
});

}  // namespace
}  // namespace lockstep
