// Functions that several kernels share.

// Where the walk's i-th element is.
FUNCTION Index offset_of(struct Walk walk, Index i) {
  Index offset = walk.start;
  for (Index axis = walk.rank - 1; axis > 0; --axis) {
    offset += i % walk.sizes[axis] * walk.strides[axis];
    i /= walk.sizes[axis];
  }
  return offset + i * walk.strides[0];
}

FUNCTION float sigmoid(float x) { return 1.0f / (1.0f + exp(-x)); }

// Whether a value is the larger in a maximum, where NaN is the largest.
FUNCTION int beats(float value, float best) {
  return value > best || (isnan(value) && !isnan(best));
}

// The flat index of a channel's k-th element, where the axis is that of the channels.
FUNCTION Index in_channel(struct Axis axis, Index channel, Index k) {
  return (k / axis.inner * axis.size + channel) * axis.inner + k % axis.inner;
}

// The window that starts `distance` into the padded input, or -1 if none does.
FUNCTION Index window_reaching(Index distance, Index stride, Index windows) {
  if (distance < 0 || distance % stride != 0 || distance / stride >= windows) return -1;
  return distance / stride;
}
