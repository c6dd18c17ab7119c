// Each example's share of the loss. add_terms then adds them up.
KERNEL center_loss_terms(GLOBAL const Real* x, GLOBAL const int* labels,
                         GLOBAL const float* centers, GLOBAL float* terms, Index rows, Index width,
                         float weight) {
  SHARED float scratch[GROUP_SIZE];
  FOR_EACH_GROUP (row, rows) {
    float squares = 0.0f;
    FOR_EACH_IN_GROUP (j, width) {
      const float distance = get(x, row * width + j) - centers[labels[row] * width + j];
      squares += distance * distance;
    }
    squares = group_sum(scratch, squares);
    if (ITEM_IN_GROUP == 0) terms[row] = weight * squares;
  }
}

KERNEL center_loss_grad(GLOBAL const Real* x, GLOBAL const int* labels, GLOBAL const float* centers,
                        GLOBAL const float* dy, GLOBAL Real* dx, Index rows, Index width,
                        float weight) {
  FOR_EACH_ITEM (i, rows * width) {
    put(dx, i, (get(x, i) - centers[labels[i / width] * width + i % width]) * (dy[0] * weight));
  }
}

KERNEL center_shifts(GLOBAL const Real* x, GLOBAL const int* labels, GLOBAL const float* centers,
                     GLOBAL Real* shifts, Index rows, Index width, float alpha) {
  SHARED float scratch[GROUP_SIZE];
  FOR_EACH_GROUP (row, rows) {
    float alike = 0.0f;
    FOR_EACH_IN_GROUP (other, rows) {
      alike += labels[other] == labels[row] ? 1.0f : 0.0f;
    }
    const float weight = alpha / (1.0f + group_sum(scratch, alike));
    FOR_EACH_IN_GROUP (j, width) {
      put(shifts, row * width + j,
          (get(x, row * width + j) - centers[labels[row] * width + j]) * weight);
    }
  }
}
