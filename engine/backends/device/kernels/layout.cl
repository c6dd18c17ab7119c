KERNEL copy(GLOBAL const Real* x, GLOBAL Real* y, struct Walk from, struct Walk to) {
  FOR_EACH_ITEM (i, from.count) {
    put(y, offset_of(to, i), get(x, offset_of(from, i)));
  }
}

KERNEL fill(GLOBAL Real* y, Index start, Index count, float value) {
  FOR_EACH_ITEM (i, count) {
    put(y, start + i, value);
  }
}

KERNEL widen(GLOBAL const Real* x, GLOBAL float* y, Index y_start, Index count) {
  FOR_EACH_ITEM (i, count) {
    y[y_start + i] = get(x, i);
  }
}

KERNEL widen_integers(GLOBAL const int* x, GLOBAL float* y, Index y_start, Index count) {
  FOR_EACH_ITEM (i, count) {
    y[y_start + i] = (float)x[i];
  }
}

KERNEL narrow(GLOBAL const float* x, GLOBAL Real* y, Index x_start, Index count) {
  FOR_EACH_ITEM (i, count) {
    put(y, i, x[x_start + i]);
  }
}
