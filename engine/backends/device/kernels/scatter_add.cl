// A work item owns one column and adds the rows in order, so every run gives the same bits.
KERNEL scatter_add_ordered(GLOBAL const int* indices, GLOBAL const Real* updates,
                           GLOBAL float* table, Index rows, Index width) {
  FOR_EACH_ITEM (j, width) {
    for (Index row = 0; row < rows; ++row) {
      table[indices[row] * width + j] += get(updates, row * width + j);
    }
  }
}

// The first guess is 0 and not a plain load, which would race with the other work items' swaps.
// The loop compares bits, since a NaN never equals itself and would spin for ever.
KERNEL scatter_add_atomic(GLOBAL const int* indices, GLOBAL const Real* updates,
                          GLOBAL float* table, Index rows, Index width) {
  FOR_EACH_ITEM (i, rows * width) {
    GLOBAL float* target = table + indices[i / width] * width + i % width;
    int found = 0;
    int guess;
    do {
      guess = found;
      found = COMPARE_AND_SWAP(target, guess, FLOAT_BITS(BITS_FLOAT(guess) + get(updates, i)));
    } while (found != guess);
  }
}
