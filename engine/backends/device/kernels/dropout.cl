// One Philox4x32-10 block decides four elements.
KERNEL dropout(GLOBAL const Real* x, GLOBAL const int* seed, GLOBAL const int* step, GLOBAL Real* y,
               Index count, unsigned stream, unsigned threshold, float gain) {
  FOR_EACH_ITEM (block, (count + 3) / 4) {
    unsigned words[4] = {(unsigned)block, (unsigned)(block >> 32), (unsigned)step[0], 0u};
    for (unsigned turn = 0; turn < 10u; ++turn) {
      const unsigned first = words[0];
      const unsigned third = words[2];
      words[0] = MULTIPLY_HIGH(0xCD9E8D57u, third) ^ words[1] ^ (seed[0] + turn * 0x9E3779B9u);
      words[1] = 0xCD9E8D57u * third;
      words[2] = MULTIPLY_HIGH(0xD2511F53u, first) ^ words[3] ^ (stream + turn * 0xBB67AE85u);
      words[3] = 0xD2511F53u * first;
    }
    for (int lane = 0; lane < 4; ++lane) {
      const Index i = 4 * block + lane;
      if (i < count) put(y, i, words[lane] >= threshold ? get(x, i) * gain : 0.0f);
    }
  }
}
