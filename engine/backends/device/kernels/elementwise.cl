KERNEL relu(GLOBAL const float* x, GLOBAL float* y, Index count) {
  FOR_EACH_ITEM (i, count) {
    y[i] = x[i] <= 0.0f ? 0.0f : x[i];
  }
}

KERNEL relu_grad(GLOBAL const float* y, GLOBAL const float* dy, GLOBAL float* dx, Index count) {
  FOR_EACH_ITEM (i, count) {
    dx[i] = y[i] <= 0.0f ? 0.0f : dy[i];
  }
}

KERNEL add(GLOBAL const float* a, GLOBAL const float* b, GLOBAL float* y, Index count) {
  FOR_EACH_ITEM (i, count) {
    y[i] = a[i] + b[i];
  }
}

KERNEL increment(GLOBAL int* count) {
  FOR_EACH_ITEM (i, 1) {
    count[i] += 1;
  }
}
