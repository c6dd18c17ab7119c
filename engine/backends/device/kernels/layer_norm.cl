// A group takes a row. The variance gets a pass of its own, since E[x^2] - E[x]^2 cancels.
KERNEL layer_norm(GLOBAL const Real* x, GLOBAL const float* scale, GLOBAL const float* bias,
                  GLOBAL Real* y, GLOBAL float* saved_mean, GLOBAL float* saved_inverse, Index rows,
                  Index width, float epsilon) {
  SHARED float scratch[GROUP_SIZE];
  FOR_EACH_GROUP (row, rows) {
    GLOBAL const Real* line = x + row * width;
    float total = 0.0f;
    FOR_EACH_IN_GROUP (j, width) {
      total += get(line, j);
    }
    const float mean = group_sum(scratch, total) / (float)width;
    float squares = 0.0f;
    FOR_EACH_IN_GROUP (j, width) {
      squares += (get(line, j) - mean) * (get(line, j) - mean);
    }
    const float inverse = rsqrt(group_sum(scratch, squares) / (float)width + epsilon);
    FOR_EACH_IN_GROUP (j, width) {
      put(y, row * width + j, (get(line, j) - mean) * (scale[j] * inverse) + bias[j]);
    }
    if (ITEM_IN_GROUP == 0) {
      saved_mean[row] = mean;
      saved_inverse[row] = inverse;
    }
  }
}

KERNEL layer_norm_grad(GLOBAL const Real* x, GLOBAL const float* scale, GLOBAL const float* mean,
                       GLOBAL const float* inverse, GLOBAL const Real* dy, GLOBAL Real* dx,
                       Index rows, Index width) {
  SHARED float scratch[GROUP_SIZE];
  FOR_EACH_GROUP (row, rows) {
    float total = 0.0f;
    float weighted = 0.0f;
    FOR_EACH_IN_GROUP (j, width) {
      const float scaled = get(dy, row * width + j) * scale[j];
      total += scaled;
      weighted += scaled * ((get(x, row * width + j) - mean[row]) * inverse[row]);
    }
    total = group_sum(scratch, total);
    weighted = group_sum(scratch, weighted);
    FOR_EACH_IN_GROUP (j, width) {
      const Index i = row * width + j;
      const float normal = (get(x, i) - mean[row]) * inverse[row];
      put(dx, i,
          inverse[row] * (get(dy, i) * scale[j] - (total + normal * weighted) / (float)width));
    }
  }
}

// A group takes a column.
KERNEL layer_norm_parameter_grads(GLOBAL const Real* x, GLOBAL const float* mean,
                                  GLOBAL const float* inverse, GLOBAL const Real* dy,
                                  GLOBAL float* dscale, GLOBAL float* dbias, Index rows,
                                  Index width) {
  SHARED float scratch[GROUP_SIZE];
  FOR_EACH_GROUP (j, width) {
    float total = 0.0f;
    float weighted = 0.0f;
    FOR_EACH_IN_GROUP (row, rows) {
      const Index i = row * width + j;
      total += get(dy, i);
      weighted += get(dy, i) * ((get(x, i) - mean[row]) * inverse[row]);
    }
    total = group_sum(scratch, total);
    weighted = group_sum(scratch, weighted);
    if (ITEM_IN_GROUP == 0) {
      dscale[j] = weighted;
      dbias[j] = total;
    }
  }
}
