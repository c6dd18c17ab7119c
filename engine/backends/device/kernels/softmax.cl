// A group takes one line along the axis.

FUNCTION Index line_start(struct Axis axis, Index line) {
  return line / axis.inner * axis.size * axis.inner + line % axis.inner;
}

FUNCTION float line_max(SHARED_POINTER float* scratch, GLOBAL const float* x, struct Axis axis) {
  float largest = -INFINITY;
  FOR_EACH_IN_GROUP (k, axis.size) {
    largest = fmax(largest, x[k * axis.inner]);
  }
  return group_max(scratch, largest);
}

// A NaN that the maximum ignored returns through this sum.
FUNCTION float line_exp_sum(SHARED_POINTER float* scratch, GLOBAL const float* x, struct Axis axis,
                            float largest) {
  float total = 0.0f;
  FOR_EACH_IN_GROUP (k, axis.size) {
    total += exp(x[k * axis.inner] - largest);
  }
  return group_sum(scratch, total);
}

KERNEL softmax(GLOBAL const float* x, GLOBAL float* y, struct Axis axis) {
  SHARED float scratch[GROUP_SIZE];
  FOR_EACH_GROUP (line, axis.outer * axis.inner) {
    const Index start = line_start(axis, line);
    const float largest = line_max(scratch, x + start, axis);
    const float total = line_exp_sum(scratch, x + start, axis, largest);
    FOR_EACH_IN_GROUP (k, axis.size) {
      const Index i = start + k * axis.inner;
      y[i] = exp(x[i] - largest) / total;
    }
  }
}

KERNEL softmax_grad(GLOBAL const float* y, GLOBAL const float* dy, GLOBAL float* dx,
                    struct Axis axis) {
  SHARED float scratch[GROUP_SIZE];
  FOR_EACH_GROUP (line, axis.outer * axis.inner) {
    const Index start = line_start(axis, line);
    float mean = 0.0f;
    FOR_EACH_IN_GROUP (k, axis.size) {
      const Index i = start + k * axis.inner;
      mean += y[i] * dy[i];
    }
    mean = group_sum(scratch, mean);
    FOR_EACH_IN_GROUP (k, axis.size) {
      const Index i = start + k * axis.inner;
      dx[i] = y[i] * (dy[i] - mean);
    }
  }
}

// Each example's share of the mean loss. A channel_sum then adds them up.
KERNEL cross_entropy_terms(GLOBAL const float* x, GLOBAL const int* labels, GLOBAL float* terms,
                           struct Axis axis) {
  SHARED float scratch[GROUP_SIZE];
  FOR_EACH_GROUP (row, axis.outer) {
    GLOBAL const float* logits = x + row * axis.size;
    const float largest = line_max(scratch, logits, axis);
    const float total = line_exp_sum(scratch, logits, axis, largest);
    if (ITEM_IN_GROUP == 0) {
      terms[row] = (log(total) - (logits[labels[row]] - largest)) / (float)axis.outer;
    }
  }
}

KERNEL cross_entropy_grad(GLOBAL const float* x, GLOBAL const int* labels, GLOBAL const float* dy,
                          GLOBAL float* dx, struct Axis axis) {
  SHARED float scratch[GROUP_SIZE];
  FOR_EACH_GROUP (row, axis.outer) {
    GLOBAL const float* logits = x + row * axis.size;
    const float largest = line_max(scratch, logits, axis);
    const float total = line_exp_sum(scratch, logits, axis, largest);
    FOR_EACH_IN_GROUP (k, axis.size) {
      const float error = exp(logits[k] - largest) / total - (k == labels[row] ? 1.0f : 0.0f);
      dx[row * axis.size + k] = error * (dy[0] / (float)axis.outer);
    }
  }
}
