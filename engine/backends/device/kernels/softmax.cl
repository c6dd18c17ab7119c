// A group takes one line along the axis.

FUNCTION Index line_start(struct Axis axis, Index line) {
  return line / axis.inner * axis.size * axis.inner + line % axis.inner;
}

FUNCTION float line_max(SHARED_POINTER float* scratch, GLOBAL const Real* x, struct Axis axis) {
  float largest = -INFINITY;
  FOR_EACH_IN_GROUP (k, axis.size) {
    largest = fmax(largest, get(x, k * axis.inner));
  }
  return group_max(scratch, largest);
}

// A NaN that the maximum ignored returns through this sum.
FUNCTION float line_exp_sum(SHARED_POINTER float* scratch, GLOBAL const Real* x, struct Axis axis,
                            float largest) {
  float total = 0.0f;
  FOR_EACH_IN_GROUP (k, axis.size) {
    total += exp(get(x, k * axis.inner) - largest);
  }
  return group_sum(scratch, total);
}

KERNEL softmax(GLOBAL const Real* x, GLOBAL Real* y, struct Axis axis, int logarithm) {
  SHARED float scratch[GROUP_SIZE];
  FOR_EACH_GROUP (line, axis.outer * axis.inner) {
    const Index start = line_start(axis, line);
    const float largest = line_max(scratch, x + start, axis);
    const float total = line_exp_sum(scratch, x + start, axis, largest);
    FOR_EACH_IN_GROUP (k, axis.size) {
      const Index i = start + k * axis.inner;
      const float shifted = get(x, i) - largest;
      put(y, i, logarithm ? shifted - log(total) : exp(shifted) / total);
    }
  }
}

KERNEL softmax_grad(GLOBAL const Real* y, GLOBAL const Real* dy, GLOBAL Real* dx, struct Axis axis,
                    int logarithm) {
  SHARED float scratch[GROUP_SIZE];
  FOR_EACH_GROUP (line, axis.outer * axis.inner) {
    const Index start = line_start(axis, line);
    float total = 0.0f;
    FOR_EACH_IN_GROUP (k, axis.size) {
      const Index i = start + k * axis.inner;
      total += logarithm ? get(dy, i) : get(y, i) * get(dy, i);
    }
    total = group_sum(scratch, total);
    FOR_EACH_IN_GROUP (k, axis.size) {
      const Index i = start + k * axis.inner;
      put(dx, i,
          logarithm ? get(dy, i) - exp(get(y, i)) * total : get(y, i) * (get(dy, i) - total));
    }
  }
}

// Each example's share of the mean loss. add_terms then adds them up.
KERNEL cross_entropy_terms(GLOBAL const Real* x, GLOBAL const int* labels, GLOBAL float* terms,
                           struct Axis axis) {
  SHARED float scratch[GROUP_SIZE];
  FOR_EACH_GROUP (row, axis.outer) {
    GLOBAL const Real* logits = x + row * axis.size;
    const float largest = line_max(scratch, logits, axis);
    const float total = line_exp_sum(scratch, logits, axis, largest);
    if (ITEM_IN_GROUP == 0) {
      terms[row] = (log(total) - (get(logits, labels[row]) - largest)) / (float)axis.outer;
    }
  }
}

KERNEL cross_entropy_grad(GLOBAL const Real* x, GLOBAL const int* labels, GLOBAL const float* dy,
                          GLOBAL Real* dx, struct Axis axis) {
  SHARED float scratch[GROUP_SIZE];
  FOR_EACH_GROUP (row, axis.outer) {
    GLOBAL const Real* logits = x + row * axis.size;
    const float largest = line_max(scratch, logits, axis);
    const float total = line_exp_sum(scratch, logits, axis, largest);
    FOR_EACH_IN_GROUP (k, axis.size) {
      const float error = exp(get(logits, k) - largest) / total - (k == labels[row] ? 1.0f : 0.0f);
      put(dx, row * axis.size + k, error * (dy[0] / (float)axis.outer));
    }
  }
}
