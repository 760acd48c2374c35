// Attention for few queries. A group takes one query, and shares out its keys, GROUP_SIZE at a time.
//
// Scores: SHARERS neighbouring work-items share the depth of each key, so that together they read whole cache lines.
// Values: the group is SLICES by GROUP_COLUMNS work-items. Each slice takes an online softmax (see attention_tiled.cl)
// of its own share of the keys, and the slices merge at the end.
//
// No array here grows with an extent. Values wider than TILE_COLUMNS take several groups, which each compute the
// scores.
#define SLICES (GROUP_SIZE / GROUP_COLUMNS)
#define TILE_COLUMNS (GROUP_COLUMNS * ITEM_VECTORS * LANES)
#define COLUMN(v) (first_column + (item_column + (v) * GROUP_COLUMNS) * LANES)
#define ITEM_OF(slice) (VALUES_TRANSPOSED ? item_column * SLICES + (slice) : (slice) * GROUP_COLUMNS + item_column)

KERNEL {
#pragma OPENCL FP_CONTRACT ON
    const int item = get_local_id(0);
    const int slice = VALUES_TRANSPOSED ? item % SLICES : item / GROUP_COLUMNS;
    const int item_column = VALUES_TRANSPOSED ? item / SLICES : item % GROUP_COLUMNS;
    const uint column_tiles = CEIL_DIVIDE(WIDTH, TILE_COLUMNS), group = GROUP_ID;
    const int first_column = group % column_tiles * TILE_COLUMNS;
    const int row = group / column_tiles % ROWS, batch = group / column_tiles / ROWS;
    const int start = START(batch, row), stop = STOP(batch, row);

    local float products[GROUP_SIZE][SHARERS | 1];  // an odd row length avoids bank conflicts
    local float scores[GROUP_SIZE], tops[SLICES], totals[SLICES];
    local FLOATS results[ITEM_VECTORS][GROUP_SIZE];

    // A finite start keeps a score of -inf from giving exp(-inf + inf).
    float top = -FLT_MAX, total = 0;
    FLOATS sums[ITEM_VECTORS];
    EACH(v, ITEM_VECTORS) sums[v] = (FLOATS)(0);

    for (int first_key = start; first_key < stop; first_key += GROUP_SIZE) {
        const int count = min(stop - first_key, GROUP_SIZE);
        EACH(iteration, SHARERS) {
            const int key = item / SHARERS + iteration * (GROUP_SIZE / SHARERS);
            union { DEPTHS vector; float lanes[DEPTH_LANES]; } terms = {(DEPTHS)(0)};
            // Past the end, reread the last key. Without a branch, the loads of all iterations can overlap.
            for (int depth = item % SHARERS * DEPTH_LANES; depth < DEPTH; depth += SHARERS * DEPTH_LANES)
                terms.vector += QUERY(batch, row, depth) * KEY(batch, first_key + min(key, count - 1), depth);
            float product = 0;
            EACH(lane, DEPTH_LANES) product += terms.lanes[lane];
            products[key][item % SHARERS] = product;
        }
        barrier(CLK_LOCAL_MEM_FENCE);

        float product = 0;
        EACH(sharer, SHARERS) product += products[item][sharer];
        scores[item] = SCORE(product, batch, row, first_key + min(item, count - 1));
        barrier(CLK_LOCAL_MEM_FENCE);

        float next_top = top;
        for (int key = slice; key < count; key += SLICES) next_top = fmax(next_top, scores[key]);
        const float shrink = exp(top - next_top);
        top = next_top;
        total *= shrink;
        EACH(v, ITEM_VECTORS) sums[v] *= shrink;
        UNROLL_KEYS
        for (int key = slice; key < count; key += SLICES) {
            const float power = exp(scores[key] - top);
            total += power;
            EACH(v, ITEM_VECTORS) sums[v] += power * VALUE(batch, first_key + key, min(COLUMN(v), WIDTH - LANES));
        }
    }

    if (item_column == 0) {
        tops[slice] = top;
        totals[slice] = total;
    }
    EACH(v, ITEM_VECTORS) results[v][item] = sums[v];
    barrier(CLK_LOCAL_MEM_FENCE);
    if (slice > 0) return;

    for (int other = 1; other < SLICES; other++) top = fmax(top, tops[other]);
    total = 0;
    EACH(v, ITEM_VECTORS) sums[v] = (FLOATS)(0);
    for (int other = 0; other < SLICES; other++) {
        const float shrink = exp(tops[other] - top);
        total += shrink * totals[other];
        EACH(v, ITEM_VECTORS) sums[v] += shrink * results[v][ITEM_OF(other)];
    }
    union { FLOATS vector; float lanes[LANES]; } marks = {(FLOATS)(0)};  // NaN where a result is not finite
    EACH(v, ITEM_VECTORS) {
        const FLOATS result = sums[v] * RECIPROCAL(total);
        marks.vector += result * 0.0f;
        if (COLUMN(v) < WIDTH) STORE(result, batch, row, COLUMN(v));
    }
    float mark = 0;
    EACH(lane, LANES) mark += marks.lanes[lane];
    if (isnan(mark)) OWN(redo_row)(ARGUMENTS, batch, row, COLUMN(0));
}
