KERNEL batch_norm(GLOBAL const Real* x, GLOBAL const float* scale, GLOBAL const float* bias,
                  GLOBAL const float* mean, GLOBAL const float* variance, GLOBAL Real* y,
                  struct Axis axis, float epsilon) {
  FOR_EACH_ITEM (i, axis.outer * axis.size * axis.inner) {
    const Index c = i / axis.inner % axis.size;
    put(y, i, (get(x, i) - mean[c]) * (scale[c] * rsqrt(variance[c] + epsilon)) + bias[c]);
  }
}

// A group takes a channel. The variance gets a pass of its own, since E[x^2] - E[x]^2 cancels.
KERNEL batch_norm_training(GLOBAL const Real* x, GLOBAL const float* scale,
                           GLOBAL const float* bias, GLOBAL Real* y, GLOBAL float* saved_mean,
                           GLOBAL float* saved_inverse, GLOBAL float* running_mean,
                           GLOBAL float* running_variance, struct Axis axis, float epsilon,
                           float momentum) {
  SHARED float scratch[GROUP_SIZE];
  const Index count = axis.outer * axis.inner;
  FOR_EACH_GROUP (c, axis.size) {
    float total = 0.0f;
    FOR_EACH_IN_GROUP (k, count) {
      total += get(x, in_channel(axis, c, k));
    }
    const float mean = group_sum(scratch, total) / (float)count;

    float squares = 0.0f;
    FOR_EACH_IN_GROUP (k, count) {
      const float deviation = get(x, in_channel(axis, c, k)) - mean;
      squares += deviation * deviation;
    }
    squares = group_sum(scratch, squares);
    const float inverse = rsqrt(squares / (float)count + epsilon);

    FOR_EACH_IN_GROUP (k, count) {
      const Index i = in_channel(axis, c, k);
      put(y, i, (get(x, i) - mean) * (scale[c] * inverse) + bias[c]);
    }
    if (ITEM_IN_GROUP == 0) {
      saved_mean[c] = mean;
      saved_inverse[c] = inverse;
      running_mean[c] = (1.0f - momentum) * running_mean[c] + momentum * mean;
      running_variance[c] =
          (1.0f - momentum) * running_variance[c] + momentum * (squares / (float)(count - 1));
    }
  }
}

// `spread` holds the saved inverse deviation in training, and otherwise the variance.
KERNEL batch_norm_grad(GLOBAL const Real* x, GLOBAL const float* scale, GLOBAL const float* mean,
                       GLOBAL const float* spread, GLOBAL const Real* dy, GLOBAL Real* dx,
                       GLOBAL float* dscale, GLOBAL float* dbias, struct Axis axis, float epsilon,
                       int training) {
  SHARED float scratch[GROUP_SIZE];
  const Index count = axis.outer * axis.inner;
  FOR_EACH_GROUP (c, axis.size) {
    const float inverse = training ? spread[c] : rsqrt(spread[c] + epsilon);
    float total = 0.0f;
    float weighted = 0.0f;
    FOR_EACH_IN_GROUP (k, count) {
      const Index i = in_channel(axis, c, k);
      total += get(dy, i);
      weighted += get(dy, i) * (get(x, i) - mean[c]);
    }
    total = group_sum(scratch, total);
    weighted = group_sum(scratch, weighted) * inverse;

    FOR_EACH_IN_GROUP (k, count) {
      const Index i = in_channel(axis, c, k);
      const float through_statistics =
          training ? (total + (get(x, i) - mean[c]) * inverse * weighted) / (float)count : 0.0f;
      put(dx, i, scale[c] * inverse * (get(dy, i) - through_statistics));
    }
    if (ITEM_IN_GROUP == 0) {
      dscale[c] = weighted;
      dbias[c] = total;
    }
  }
}
