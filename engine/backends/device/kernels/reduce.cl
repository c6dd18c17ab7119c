// A group takes one output. `kept` visits each output's first element, and `reduced` the others.

KERNEL reduce_sum(GLOBAL const Real* x, GLOBAL Real* y, struct Walk kept, struct Walk reduced,
                  float divisor) {
  SHARED float scratch[GROUP_SIZE];
  FOR_EACH_GROUP (i, kept.count) {
    GLOBAL const Real* first = x + offset_of(kept, i);
    float total = 0.0f;
    FOR_EACH_IN_GROUP (k, reduced.count) {
      total += get(first, offset_of(reduced, k));
    }
    total = group_sum(scratch, total);
    if (ITEM_IN_GROUP == 0) put(y, i, total / divisor);
  }
}

KERNEL reduce_max(GLOBAL const Real* x, GLOBAL Real* y, struct Walk kept, struct Walk reduced) {
  SHARED float scratch[GROUP_SIZE];
  FOR_EACH_GROUP (i, kept.count) {
    GLOBAL const Real* first = x + offset_of(kept, i);
    float largest = -INFINITY;
    FOR_EACH_IN_GROUP (k, reduced.count) {
      const float value = get(first, offset_of(reduced, k));
      if (beats(value, largest)) largest = value;
    }
    const float nans = group_sum(scratch, isnan(largest) ? 1.0f : 0.0f);
    largest = group_max(scratch, largest);
    if (ITEM_IN_GROUP == 0) put(y, i, nans > 0.0f ? NAN : largest);
  }
}

KERNEL reduce_max_grad(GLOBAL const Real* x, GLOBAL const Real* y, GLOBAL const Real* dy,
                       GLOBAL Real* dx, struct Walk kept, struct Walk reduced) {
  SHARED float scratch[GROUP_SIZE];
  FOR_EACH_GROUP (i, kept.count) {
    const Index first = offset_of(kept, i);
    Index winners = 0;
    FOR_EACH_IN_GROUP (k, reduced.count) {
      winners += !beats(get(y, i), get(x, first + offset_of(reduced, k)));
    }
    const float share = get(dy, i) / group_sum(scratch, (float)winners);
    FOR_EACH_IN_GROUP (k, reduced.count) {
      const Index at = first + offset_of(reduced, k);
      put(dx, at, beats(get(y, i), get(x, at)) ? 0.0f : share);
    }
  }
}
