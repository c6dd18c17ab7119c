#include "harness/selftest/peers.hpp"

#include <cmath>

namespace lockstep {
namespace {

bool same(double a, double b) { return a == b || (std::isnan(a) && std::isnan(b)); }

bool all_close(const Tensor& expected, const Tensor& actual, double relative, double absolute) {
  for (int64_t i = 0; i < actual.count(); ++i) {
    if (same(actual[i], expected[i])) continue;
    const double error = std::abs(actual[i] - expected[i]);
    if (!std::isfinite(error) || error > absolute + relative * std::abs(expected[i])) return false;
  }
  return true;
}

/// torch.testing.assert_close with its defaults.
bool pytorch_accepts(const Tensor& expected, const Tensor& actual) {
  const double relative = actual.dtype == DType::bf16  ? 1.6e-2
                          : actual.dtype == DType::f16 ? 1e-3
                                                       : 1.3e-6;
  return all_close(expected, actual, relative, 1e-5);
}

/// A limit on the squared error over the squared result, which is looser for products.
bool ggml_accepts(std::string_view op, const Tensor& expected, const Tensor& actual) {
  double errors = 0;
  double squares = 0;
  for (int64_t i = 0; i < actual.count(); ++i) {
    if (!std::isfinite(expected[i]) && same(actual[i], expected[i])) continue;
    errors += (actual[i] - expected[i]) * (actual[i] - expected[i]);
    squares += expected[i] * expected[i];
  }
  const bool product = op == "matmul" || op == "linear" || op.starts_with("conv");
  return std::isfinite(errors) && errors <= (product ? 5e-4 : 1e-7) * squares;
}

}  // namespace

PerPeer<bool> peers_reject(const Trial& trial, const std::vector<Tensor>& outputs) {
  PerPeer<bool> rejects{};
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Tensor expected = trial.expected[i].tensor(outputs[i].dtype);
    rejects[0] |= !pytorch_accepts(expected, outputs[i]);
    rejects[1] |= !all_close(expected, outputs[i], 1e-3, 1e-7);
    rejects[2] |= !ggml_accepts(trial.call.op, expected, outputs[i]);
  }
  return rejects;
}

}  // namespace lockstep
