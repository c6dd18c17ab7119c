enum { TILE = TILE_SIDE * TILE_REPEAT };

// A group computes one square tile of y, and each work item keeps its outputs in registers.
// `bias` may be null.
KERNEL matmul(GLOBAL const Real* a, GLOBAL const Real* b, GLOBAL const Real* bias, GLOBAL Real* y,
              struct Product p, struct Walk a_stack, struct Walk b_stack) {
  SHARED float a_tile[TILE_DEPTH][TILE];
  SHARED float b_tile[TILE_DEPTH][TILE];
  const int item_row = ITEM_IN_GROUP / TILE_SIDE;
  const int item_column = ITEM_IN_GROUP % TILE_SIDE;
  const Index tiles_across = (p.columns + TILE - 1) / TILE;
  const Index tiles = (p.rows + TILE - 1) / TILE * tiles_across;

  FOR_EACH_GROUP (tile, a_stack.count * tiles) {
    const Index a_start = offset_of(a_stack, tile / tiles);
    const Index b_start = offset_of(b_stack, tile / tiles);
    const Index y_start = p.y_start + tile / tiles * p.rows * p.y_row;
    const Index top = tile % tiles / tiles_across * TILE;
    const Index left = tile % tiles_across * TILE;
    float sums[TILE_REPEAT][TILE_REPEAT] = {{0.0f}};

    for (Index start = 0; start < p.depth; start += TILE_DEPTH) {
      for (int slot = ITEM_IN_GROUP; slot < TILE_DEPTH * TILE; slot += GROUP_SIZE) {
        const int k = slot / TILE;
        const int i = slot % TILE;
        const Index term = start + k;
        const int in_a = term < p.depth && top + i < p.rows;
        const int in_b = term < p.depth && left + i < p.columns;
        a_tile[k][i] = in_a ? get(a, a_start + (top + i) * p.a_row + term * p.a_depth) : 0.0f;
        b_tile[k][i] = in_b ? get(b, b_start + term * p.b_depth + (left + i) * p.b_column) : 0.0f;
      }
      BARRIER();
      for (int k = 0; k < TILE_DEPTH; ++k) {
        for (int i = 0; i < TILE_REPEAT; ++i) {
          const float factor = a_tile[k][item_row + i * TILE_SIDE];
          for (int j = 0; j < TILE_REPEAT; ++j) {
            sums[i][j] += factor * b_tile[k][item_column + j * TILE_SIDE];
          }
        }
      }
      BARRIER();
    }

    for (int i = 0; i < TILE_REPEAT; ++i) {
      for (int j = 0; j < TILE_REPEAT; ++j) {
        const Index row = top + item_row + i * TILE_SIDE;
        const Index column = left + item_column + j * TILE_SIDE;
        if (row < p.rows && column < p.columns) {
          const Index at = y_start + row * p.y_row + column;
          put(y, at, sums[i][j] + (p.accumulate ? get(y, at) : bias ? get(bias, column) : 0.0f));
        }
      }
    }
  }
}

// For so few rows that most of a tile would be idle, as in a recurrence over a small batch.
KERNEL thin_product(GLOBAL float* memory, struct Product p, struct Walk a_stack,
                    struct Walk b_stack) {
  FOR_EACH_ITEM (i, a_stack.count * p.rows * p.columns) {
    const Index row = i / p.columns;
    const Index a = offset_of(a_stack, row / p.rows) + row % p.rows * p.a_row;
    const Index b = offset_of(b_stack, row / p.rows) + i % p.columns * p.b_column;
    const Index y = p.y_start + row * p.y_row + i % p.columns;
    float total = 0.0f;
    for (Index k = 0; k < p.depth; ++k) {
      total += memory[a + k * p.a_depth] * memory[b + k * p.b_depth];
    }
    memory[y] = total + (p.accumulate ? memory[y] : 0.0f);
  }
}
