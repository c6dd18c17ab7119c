KERNEL channel_sum(GLOBAL const Real* x, GLOBAL Real* y, struct Axis axis) {
  SHARED float scratch[GROUP_SIZE];
  FOR_EACH_GROUP (channel, axis.size) {
    float total = 0.0f;
    FOR_EACH_IN_GROUP (k, axis.outer * axis.inner) {
      total += get(x, in_channel(axis, channel, k));
    }
    total = group_sum(scratch, total);
    if (ITEM_IN_GROUP == 0) put(y, channel, total);
  }
}
