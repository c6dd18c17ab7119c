// A reduction over one group. Every work item must call it, and each receives the result.
// The order is fixed, so the result is the same in every run.
FUNCTION float group_reduce(SHARED_POINTER float* scratch, float value, int maximum) {
  const int item = ITEM_IN_GROUP;
  scratch[item] = value;
  BARRIER();
  for (int width = GROUP_SIZE / 2; width > 0; width /= 2) {
    if (item < width) {
      const float other = scratch[item + width];
      scratch[item] = maximum ? fmax(scratch[item], other) : scratch[item] + other;
    }
    BARRIER();
  }
  const float result = scratch[0];
  BARRIER();  // the next reduction reuses the scratch memory
  return result;
}

FUNCTION float group_sum(SHARED_POINTER float* scratch, float value) {
  return group_reduce(scratch, value, 0);
}

// Ignores NaN.
FUNCTION float group_max(SHARED_POINTER float* scratch, float value) {
  return group_reduce(scratch, value, 1);
}
