// Attention for many queries. A group takes TILE_ROWS of them, and walks their keys TILE_KEYS at a time.
//
// The softmax is taken online: a row keeps its greatest score so far, `top`, and its sums relative to exp(top), and
// scales those down whenever `top` rises. So no score outlives its tile.
//
// A vector holds LANES rows, so keys and values may have any strides. The GROUP_COLUMNS work-items with the same rows
// divide up first the keys of a tile, and then the columns of the result. Rows and columns past the end repeat the last
// ones and are not stored.
#define ITEM_COLUMNS ITEM_VECTORS  // a vector runs along the rows, so each is one column
#define TILE_ROWS (GROUP_ROWS * LANES)
#define TILE_KEYS (GROUP_COLUMNS * ITEM_KEYS)
#define TILE_COLUMNS (GROUP_COLUMNS * ITEM_COLUMNS)
#define ROW(index) LESSER(first_row + (index), ROWS - 1)
#define KEY_NUMBER(index) LESSER(first_key + (index), stop - 1)
#define OWN_KEY(k) (item_column + (k) * GROUP_COLUMNS)

// Copies `extent` elements of each key to local memory. Neighbouring work-items read neighbouring addresses.
#define FILL_STAGE(READ, extent, padded_extent, along_keys)                                   \
    for (uint index = item; index < TILE_KEYS * (padded_extent); index += GROUP_SIZE) {       \
        const int key = along_keys ? index % TILE_KEYS : index / (padded_extent);             \
        const int element = along_keys ? index / TILE_KEYS : index % (padded_extent);         \
        stage[key][element] = READ(batch, KEY_NUMBER(key), LESSER(element, (extent) - 1));    \
    }

#if STAGE_WIDTH
#define TILE_KEY(key, depth) stage[key][depth]
#define TILE_VALUE(key, column) stage[key][column]
#else
#define TILE_KEY(key, depth) KEY(batch, KEY_NUMBER(key), depth)
#define TILE_VALUE(key, column) VALUE(batch, first_key + (key), LESSER(column, WIDTH - 1))
#endif

typedef union { FLOATS vector; float lanes[LANES]; } OWN(Rows);

KERNEL {
#pragma OPENCL FP_CONTRACT ON
    const int item = get_local_id(0), item_column = item % GROUP_COLUMNS, item_row = item / GROUP_COLUMNS;
    const uint row_tiles = CEIL_DIVIDE(ROWS, TILE_ROWS), group = GROUP_ID;
    // Under a causal mask the last rows have the most keys, so they start first.
    const int batch = group / row_tiles, first_row = (row_tiles - 1 - group % row_tiles) * TILE_ROWS;

    local OWN(Rows) queries[DEPTH][GROUP_ROWS];
    local FLOATS powers[GROUP_ROWS][TILE_KEYS], partial[GROUP_ROWS][GROUP_COLUMNS];
#if STAGE_WIDTH
    local float stage[TILE_KEYS][STAGE_WIDTH] __attribute__((aligned(16)));  // the keys, and then their values
#endif

    for (int index = item; index < TILE_ROWS * DEPTH; index += GROUP_SIZE) {
        const int row = index / DEPTH, depth = index % DEPTH;
        queries[depth][row / LANES].lanes[row % LANES] = QUERY(batch, ROW(row), depth);
    }
    int start = INT_MAX, stop = 0;
    for (int row = 0; row < TILE_ROWS; row++) {
        start = min(start, START(batch, ROW(row)));
        stop = max(stop, STOP(batch, ROW(row)));
    }

    // A finite start keeps a score of -inf from giving exp(-inf + inf).
    FLOATS top = (FLOATS)(-FLT_MAX), total = (FLOATS)(0), sums[ITEM_COLUMNS];
    UNROLL for (int c = 0; c < ITEM_COLUMNS; c++) sums[c] = (FLOATS)(0);

    for (int first_key = start; first_key < stop; first_key += TILE_KEYS) {
        const int count = min(stop - first_key, TILE_KEYS);
#if STAGE_WIDTH
        FILL_STAGE(KEY, DEPTH, DEPTH, KEYS_TRANSPOSED)
#endif
        barrier(CLK_LOCAL_MEM_FENCE);

        FLOATS products[ITEM_KEYS];
        EACH(k, ITEM_KEYS) products[k] = (FLOATS)(0);
#pragma unroll 4
        for (int depth = 0; depth < DEPTH; depth++) {
            const FLOATS query = queries[depth][item_row].vector;
            EACH(k, ITEM_KEYS) products[k] += query * TILE_KEY(OWN_KEY(k), depth);
        }
        OWN(Rows) scores[ITEM_KEYS];
        EACH(k, ITEM_KEYS) scores[k].vector = products[k];
        FLOATS next_top = top;
        UNROLL for (int k = 0; k < ITEM_KEYS; k++) {
            UNROLL for (int lane = 0; lane < LANES; lane++) {
                const int row = ROW(item_row * LANES + lane);
                const float score = SCORE(scores[k].lanes[lane], batch, row, KEY_NUMBER(OWN_KEY(k)));
                scores[k].lanes[lane] = OWN_KEY(k) < count ? score : -INFINITY;
            }
            next_top = fmax(next_top, scores[k].vector);
        }
        partial[item_row][item_column] = next_top;
        barrier(CLK_LOCAL_MEM_FENCE);

#if STAGE_WIDTH
        FILL_STAGE(VALUE, WIDTH, TILE_COLUMNS, VALUES_TRANSPOSED)
#endif
        EACH(other, GROUP_COLUMNS) next_top = fmax(next_top, partial[item_row][other]);
        const FLOATS shrink = exp(top - next_top);
        top = next_top;
        total *= shrink;
        UNROLL for (int k = 0; k < ITEM_KEYS; k++) {
            const FLOATS power = exp(scores[k].vector - top);
            powers[item_row][OWN_KEY(k)] = power;
            total += power;
        }
        barrier(CLK_LOCAL_MEM_FENCE);

        UNROLL for (int c = 0; c < ITEM_COLUMNS; c++) sums[c] *= shrink;
        // Stop at `count`: the repeats of the last value have weight 0, but 0 times infinity is NaN.
        for (int key = 0; key < count; key++) {
            const FLOATS power = powers[item_row][key];
            EACH(c, ITEM_COLUMNS) sums[c] += power * TILE_VALUE(key, item_column * ITEM_COLUMNS + c);
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }

    partial[item_row][item_column] = total;
    barrier(CLK_LOCAL_MEM_FENCE);
    total = (FLOATS)(0);
    EACH(other, GROUP_COLUMNS) total += partial[item_row][other];
    const FLOATS share = RECIPROCAL(total);
    OWN(Rows) marks = {(FLOATS)(0)};  // NaN for a row with a result that is not finite
    UNROLL for (int c = 0; c < ITEM_COLUMNS; c++) {
        const OWN(Rows) results = {sums[c] * share};
        marks.vector += results.vector * 0.0f;
        UNROLL for (int lane = 0; lane < LANES; lane++) {
            const int row = first_row + item_row * LANES + lane, column = item_column * ITEM_COLUMNS + c;
            if (row < ROWS && column < WIDTH) STORE(results.lanes[lane], batch, row, column);
        }
    }
    uint marked = 0;
    UNROLL for (int lane = 0; lane < LANES; lane++) marked |= (isnan(marks.lanes[lane]) ? 1u : 0u) << lane;
    for (int row = first_row + item_row * LANES; marked && row < ROWS; row++, marked >>= 1)
        if (marked & 1) OWN(redo_row)(ARGUMENTS, batch, row, item_column * ITEM_COLUMNS);
}
