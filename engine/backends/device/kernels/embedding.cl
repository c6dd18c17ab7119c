KERNEL embedding(GLOBAL const Real* table, GLOBAL const int* indices, GLOBAL Real* y, Index count,
                 Index width) {
  FOR_EACH_ITEM (i, count * width) {
    put(y, i, get(table, indices[i / width] * width + i % width));
  }
}

// A work item owns one column of every `stripes`-th row and adds its terms in order, so every run
// gives the same bits.
KERNEL embedding_grad(GLOBAL const int* indices, GLOBAL const Real* dy, GLOBAL float* sums,
                      Index count, Index rows, Index width, int stripes, int padding_index) {
  FOR_EACH_ITEM (i, stripes * width) {
    const int stripe = (int)(i / width);
    const Index j = i % width;
    for (Index row = stripe; row < rows; row += stripes) sums[row * width + j] = 0.0f;
    for (Index n = 0; n < count; ++n) {
      const int row = indices[n];
      if (row % stripes != stripe || row == padding_index) continue;
      sums[row * width + j] += get(dy, n * width + j);
    }
  }
}

KERNEL one_hot(GLOBAL const int* indices, GLOBAL Real* y, Index count, Index classes) {
  FOR_EACH_ITEM (i, count * classes) {
    put(y, i, indices[i / classes] == i % classes ? 1.0f : 0.0f);
  }
}
