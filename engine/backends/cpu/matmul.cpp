#include "engine/backends/cpu/blas.hpp"
#include "engine/backends/cpu/cpu.hpp"

namespace lockstep::cpu {
namespace {

/// Computes the block of y that starts at [top, left].
void multiply_block(const Product& p, bool transpose_a, bool transpose_b, const Arguments& a,
                    Index top, Index rows, Index left, Index columns) {
  float* y = a.out(0) + top * p.columns + left;
  const float* bias = a.in(2);
  for (Index row = 0; bias && row < rows; ++row) {
    std::copy_n(bias + left, columns, y + row * p.columns);
  }
  gemm(rows, columns, p.depth,
       {a.in(0) + top * p.a_row, transpose_a ? p.rows : p.depth, transpose_a},
       {a.in(1) + left * p.b_column, transpose_b ? p.depth : p.columns, transpose_b}, y, p.columns,
       bias != nullptr);
}

Prepared multiply(const Call& call) {
  const Product p = product_of(call);
  if (auto refusal = too_large_for_blas({p.rows, p.columns, p.depth})) return *refusal;
  const bool transpose_a = p.a_depth != 1;
  const bool transpose_b = p.b_column != 1;
  return Plan{[=](const Arguments& a) {
    // Each thread packs the whole of one operand, so it is the longer side that is shared out.
    const bool by_rows = p.rows > p.columns;
    const Index longer = std::max(p.rows, p.columns);
    const int parts = threads_for(longer, std::min(p.rows, p.columns) * p.depth / 8);
    for_parts(parts, longer, [&](int, Index begin, Index end) {
      if (by_rows) {
        multiply_block(p, transpose_a, transpose_b, a, begin, end - begin, 0, p.columns);
      } else {
        multiply_block(p, transpose_a, transpose_b, a, 0, p.rows, begin, end - begin);
      }
    });
  }};
}

const Register<Row> kernels({{"matmul", "openblas", multiply}, {"linear", "openblas", multiply}});

}  // namespace
}  // namespace lockstep::cpu
