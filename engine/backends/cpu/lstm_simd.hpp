// The inner loops of the LSTM, compiled for every vector width and chosen at run time.
#pragma once

#include <cstdint>

namespace lockstep::cpu {

/// y[rows, columns] += a[rows, depth] b, where b is packed: each `panel_width` columns are one
/// block [depth, panel_width], and the last block is filled up with zeros.
struct PackedProduct {
  int64_t rows, columns, depth;
  const float* a;
  int64_t a_stride;
  const float* b;
  float* y;
  int64_t y_stride;
};

/// One step of one example.
struct LstmCell {
  int64_t size;
  const float* peepholes;  ///< Or null.
  /// The four sums, which the forward step turns into gates, and the backward into gradients.
  float* gates;
};

struct LstmSimd {
  int64_t panel_width;
  void (*add_product)(const PackedProduct&);
  /// Updates c, and writes the new h.
  void (*forward)(const LstmCell&, float* c, float* h);
  /// `c` is from before the step. It updates dc, and adds to dbias and dpeepholes.
  void (*backward)(const LstmCell&, const float* c, const float* dh, float* dc, float* dbias,
                   float* dpeepholes);
};

const LstmSimd& lstm_simd();

}  // namespace lockstep::cpu
