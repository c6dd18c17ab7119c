// The functions of one or two elements that the kernels apply. Each has its op's name.
#ifndef LOCKSTEP_DEVICE_FORMULAS_H
#define LOCKSTEP_DEVICE_FORMULAS_H

// clang-format off
#define FOR_EACH_MAP(X)                                                                    \
  X(add) X(subtract) X(multiply) X(divide) X(scale)                                        \
  X(relu) X(relu_grad) X(leaky_relu) X(leaky_relu_grad) X(clip) X(clip_grad)               \
  X(sigmoid) X(sigmoid_grad) X(tanh) X(tanh_grad)                                          \
  X(gelu) X(gelu_grad) X(gelu_tanh) X(gelu_tanh_grad)                                      \
  X(binary_cross_entropy_grad) X(mean_squared_error_grad) X(smooth_l1_grad)
// Those whose results are added up.
#define FOR_EACH_FOLD(X) X(binary_cross_entropy) X(mean_squared_error) X(smooth_l1) X(add_squares)
// Those of functions.cl.
#define FOR_EACH_FUNCTION(X) \
  X(abs) X(cos) X(erf) X(exp) X(log) X(sin) X(sqrt) X(power) X(maximum) X(minimum)
// clang-format on

#define ENUMERATE(op) formula_##op,
// NOLINTNEXTLINE(performance-enum-size)
enum Formula { FOR_EACH_MAP(ENUMERATE) FOR_EACH_FOLD(ENUMERATE) FOR_EACH_FUNCTION(ENUMERATE) };

#endif
