// Convolutions and matrix products, as one product of [ROWS, depth] by [depth, COLUMNS] for each batch.
// A row is an output pixel, and the depth runs over the window's taps and the channels, STEP channels at a time.
//
// A work-item keeps ITEM_ROWS by ITEM_VECTORS vectors of sums in registers. A group is GROUP_ROWS by GROUP_COLUMNS
// such items, interleaved so that neighbours touch neighbouring memory, and all that SLICES times over: the slices
// share the depth, which is what fills a GPU when the output is small. Rows and columns past the end repeat the
// last ones and are not stored. A tap in the padding reads PADDING, a pixel of zero points. Where a weight may
// be infinite, SKIPS_PADDING leaves such taps out, which needs a STAGE of 0.
#define TILE_ROWS (GROUP_ROWS * ITEM_ROWS)
#define TILE_VECTORS (GROUP_COLUMNS * ITEM_VECTORS)
#define TILE_COLUMNS (TILE_VECTORS * LANES)
#define PADDED_COLUMNS (CEIL_DIVIDE(COLUMNS, PANEL) * PANEL)
#define STEPS (SIZE_Y * SIZE_X * (CHANNELS / STEP))
#define STAGE_STEPS (SLICES * STAGE)

// Blockwise weights lie PER_WORD to a word, and a step is one word. A slice takes a run of steps from one block, sums
// their products, which is exact since all are small integers, and adds that to its totals times the block's scale.
#ifdef BLOCK
#define END_RUN(channel)                                                                                  \
    EACH(v, ITEM_VECTORS) {                                                                               \
        const uint wanted = first_column + (item_column + v * GROUP_COLUMNS) * LANES;                     \
        const uint at = LESSER(wanted, (uint)(PADDED_COLUMNS - LANES));                                   \
        const SUMS scales = READ_SCALES(SCALES_AT(at / PANEL, (uint)(channel) / BLOCK) + at % PANEL);     \
        EACH(r, ITEM_ROWS) {                                                                              \
            totals[r][v] += sums[r][v] * scales;                                                          \
            sums[r][v] = (SUMS)(0);                                                                       \
        }                                                                                                 \
    }
#else
#define WORDS SUMS
#define PER_WORD 1
#define UNPACK(words, k) (words)
#define RUN 1
#define END_RUN(channel) {}
#endif

// With a dot product instruction (dots.py), a channel is a word of four bytes. If OFFSETS was added to the weights, its
// contribution is subtracted at the end.
#ifdef OFFSETS
#define ADD_EXCESS(r, input) excess[r] = MULTIPLY_ADD(excess[r], input, (SUMS)((uint)OFFSETS))
#else
#define ADD_EXCESS(r, input)
#endif
#ifndef MULTIPLY_ADD
#define MULTIPLY_ADD(sums, input, weights) ((sums) + (input) * (weights))
#endif
#define STEP_WORDS (STEP / PER_WORD)

typedef union { INPUTS vector; SUM lanes[STEP]; } OWN(Inputs);

// Where the window of a row starts: (x, y, image).
INLINE int3 OWN(corner)(PARAMETERS, const uint wanted, const uint end) {
    const uint row = LESSER(wanted, end - 1);
#if IS_MATRIX
    return (int3)((int)row, 0, 0);
#else
    const int x = row % OUTPUTS_X, y = row / OUTPUTS_X % OUTPUTS_Y, image = row / OUTPUTS_X / OUTPUTS_Y;
    return (int3)(x * STRIDE_X - BEFORE_X, y * STRIDE_Y - BEFORE_Y, image);
#endif
}

INLINE global const INPUT *OWN(pixel)(PARAMETERS, const int batch, const int3 corner, const uint tap) {
    const int y = corner.y + (int)(tap / SIZE_X) * DILATION_Y, x = corner.x + (int)(tap % SIZE_X) * DILATION_X;
#ifdef PADDING
    if ((uint)y >= HEIGHT || (uint)x >= WIDTH) return (global const INPUT *)PADDING;
#endif
    return INPUT_AT(batch, corner.z, y, x);
}

// Weights lie in panels of PANEL columns, so that successive words of a column are PANEL elements apart.
INLINE global const WEIGHT *OWN(column)(PARAMETERS, const int batch, const uint wanted) {
    const uint column = LESSER(wanted, (uint)(PADDED_COLUMNS - LANES));
    return PANEL_AT(batch, column / PANEL) + column % PANEL;
}

typedef union {
    char nothing;
#if STAGE
    struct {
        INPUTS inputs[TILE_ROWS][STAGE_STEPS + 1];  // one spare element avoids bank conflicts
        SUMS weights[STAGE_STEPS * STEP][TILE_VECTORS];
    } stage;
#endif
#if SLICES > 1
    SUMS vectors[SLICES][TILE_ROWS][TILE_VECTORS];
    RESULTS results[SLICES][TILE_ROWS * TILE_COLUMNS / RESULT_LANES];
#endif
} OWN(Shared);

// The group's work on one tile. Only the rows before `end` are stored.
INLINE void OWN(tile)(PARAMETERS, local OWN(Shared) *const shared, const uint batch, const uint first_row,
                      const uint end, const uint first_column) {
#pragma OPENCL FP_CONTRACT ON
    const uint item = get_local_id(0);
    const uint item_column = item % GROUP_COLUMNS, item_row = item / GROUP_COLUMNS % GROUP_ROWS;
    const uint slice = item / (GROUP_COLUMNS * GROUP_ROWS);

    SUMS sums[ITEM_ROWS][ITEM_VECTORS];
    EACH(r, ITEM_ROWS) EACH(v, ITEM_VECTORS) sums[r][v] = (SUMS)(0);
#ifdef BLOCK
    SUMS totals[ITEM_ROWS][ITEM_VECTORS];
    EACH(r, ITEM_ROWS) EACH(v, ITEM_VECTORS) totals[r][v] = (SUMS)(0);
#elif defined OFFSETS
    SUMS excess[ITEM_ROWS];
    EACH(r, ITEM_ROWS) excess[r] = (SUMS)(0);
#endif

#if STAGE
    // Double buffering: fetch the next STAGE steps per slice into registers while multiplying those in local memory.
#define INPUT_FETCHES CEIL_DIVIDE(TILE_ROWS * STAGE_STEPS, GROUP_SIZE)
#define WEIGHT_FETCHES CEIL_DIVIDE(STAGE_STEPS * STEP_WORDS * TILE_VECTORS, GROUP_SIZE)
#define INPUT_ROW(fetch) (item / STAGE_STEPS + (fetch) * (GROUP_SIZE / STAGE_STEPS))
#define WEIGHT_ROW(fetch) (item / TILE_VECTORS + (fetch) * (GROUP_SIZE / TILE_VECTORS))
    int3 corners[INPUT_FETCHES];
    EACH(f, INPUT_FETCHES) corners[f] = OWN(corner)(ARGUMENTS, first_row + INPUT_ROW(f), end);
    global const WEIGHT *const column = OWN(column)(ARGUMENTS, batch, first_column + item % TILE_VECTORS * LANES);
    INPUTS next_inputs[INPUT_FETCHES];
    WORDS next_weights[WEIGHT_FETCHES];

    for (uint start = 0; start < STEPS + STAGE_STEPS; start += STAGE_STEPS) {
        if (start < STEPS) {
            const uint step = start + item % STAGE_STEPS;
            const uint tap = step / (CHANNELS / STEP), channel = step % (CHANNELS / STEP) * STEP;
            EACH(f, INPUT_FETCHES) {
                next_inputs[f] = (INPUTS)(0);
                if (step < STEPS) next_inputs[f] = READ_INPUTS(OWN(pixel)(ARGUMENTS, batch, corners[f], tap), channel);
            }
            EACH(f, WEIGHT_FETCHES) {
                const uint word = start * STEP_WORDS + WEIGHT_ROW(f);
                next_weights[f] = (WORDS)(0);
                if (word < STEPS * STEP_WORDS) next_weights[f] = READ_WEIGHTS(column + word * PANEL);
            }
        }
        if (start > 0) {
            EACH(iteration, STAGE) {
                const uint step = slice * STAGE + iteration;
                OWN(Inputs) inputs[ITEM_ROWS];
                EACH(r, ITEM_ROWS) inputs[r].vector = shared->stage.inputs[item_row + r * GROUP_ROWS][step];
                EACH(k, STEP) EACH(v, ITEM_VECTORS) {
                    const SUMS weights = shared->stage.weights[step * STEP + k][item_column + v * GROUP_COLUMNS];
                    EACH(r, ITEM_ROWS) sums[r][v] = MULTIPLY_ADD(sums[r][v], inputs[r].lanes[k], weights);
                }
                EACH(k, STEP) EACH(r, ITEM_ROWS) ADD_EXCESS(r, inputs[r].lanes[k]);
            }
            if (start - STAGE_STEPS + slice * STAGE < STEPS) END_RUN((start - STAGE_STEPS + slice * STAGE) * STEP)
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        if (start < STEPS) {
            EACH(f, INPUT_FETCHES)
                if (INPUT_ROW(f) < TILE_ROWS) shared->stage.inputs[INPUT_ROW(f)][item % STAGE_STEPS] = next_inputs[f];
            EACH(f, WEIGHT_FETCHES)
                if (WEIGHT_ROW(f) < STAGE_STEPS * STEP_WORDS) EACH(k, PER_WORD) {
                    const SUMS weights = UNPACK(next_weights[f], k);
                    shared->stage.weights[WEIGHT_ROW(f) * PER_WORD + k][item % TILE_VECTORS] = weights;
                }
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
#else
    // Operands come straight from global memory, and reuse between work-items is left to the cache.
    int3 corners[ITEM_ROWS];
    EACH(r, ITEM_ROWS) corners[r] = OWN(corner)(ARGUMENTS, first_row + item_row + r * GROUP_ROWS, end);
    global const WEIGHT *columns[ITEM_VECTORS];
    EACH(v, ITEM_VECTORS)
        columns[v] = OWN(column)(ARGUMENTS, batch, first_column + (item_column + v * GROUP_COLUMNS) * LANES);

#pragma unroll 1
    for (uint tap = 0; tap < SIZE_Y * SIZE_X; tap++) {
        global const INPUT *pixels[ITEM_ROWS];
        EACH(r, ITEM_ROWS) pixels[r] = OWN(pixel)(ARGUMENTS, batch, corners[r], tap);
        UNROLL_CHANNELS
        for (int run = slice * RUN * STEP; run < CHANNELS; run += SLICES * RUN * STEP) {
            UNROLL_RUN
            for (int iteration = 0; iteration < RUN; iteration++) {
                const int channel = run + iteration * STEP, first_word = ((int)tap * CHANNELS + channel) / PER_WORD;
#if STEP > 1
                OWN(Inputs) inputs[ITEM_ROWS];
                EACH(r, ITEM_ROWS) inputs[r].vector = READ_INPUTS(pixels[r], channel);
#endif
                EACH(w, STEP_WORDS) {
                    WORDS words[ITEM_VECTORS];
                    EACH(v, ITEM_VECTORS) words[v] = READ_WEIGHTS(columns[v] + (first_word + w) * PANEL);
                    EACH(k, PER_WORD) EACH(r, ITEM_ROWS) {
#if SKIPS_PADDING
                        if (pixels[r] == (global const INPUT *)PADDING) continue;
#endif
#if STEP == 1  // a CPU has no registers to spare, so each input is read just before its use
                        const SUM input = READ_INPUTS(pixels[r], channel);
#else
                        const SUM input = inputs[r].lanes[w * PER_WORD + k];
#endif
                        EACH(v, ITEM_VECTORS) sums[r][v] = MULTIPLY_ADD(sums[r][v], input, UNPACK(words[v], k));
                        ADD_EXCESS(r, input);
                    }
                }
            }
            END_RUN(run)
        }
    }
#endif
#ifdef BLOCK
    EACH(r, ITEM_ROWS) EACH(v, ITEM_VECTORS) sums[r][v] = totals[r][v];
#elif defined OFFSETS
    EACH(r, ITEM_ROWS) EACH(v, ITEM_VECTORS) sums[r][v] -= excess[r];
#endif

    // Results are stored RESULT_LANES at a time, a number that divides both LANES and COLUMNS.
#if SLICES > 1
    EACH(r, ITEM_ROWS) EACH(v, ITEM_VECTORS)
        shared->vectors[slice][item_row + r * GROUP_ROWS][item_column + v * GROUP_COLUMNS] = sums[r][v];
    barrier(CLK_LOCAL_MEM_FENCE);
    for (uint index = item; index < TILE_ROWS * TILE_COLUMNS / RESULT_LANES; index += GROUP_SIZE) {
        const uint row = first_row + index * RESULT_LANES / TILE_COLUMNS;
        const uint column = first_column + index * RESULT_LANES % TILE_COLUMNS;
        RESULTS total = shared->results[0][index];
        EACH(other, SLICES - 1) total += shared->results[other + 1][index];
        if (row < end && column < COLUMNS) STORE(SIGNED(total), batch, row, column);
    }
#else
#define PARTS (LANES / RESULT_LANES)
    union { SUMS vectors[ITEM_ROWS][ITEM_VECTORS]; RESULTS results[ITEM_ROWS][ITEM_VECTORS * PARTS]; } tile;
    EACH(r, ITEM_ROWS) EACH(v, ITEM_VECTORS) tile.vectors[r][v] = sums[r][v];
    UNROLL_RESULTS
    for (int part = 0; part < ITEM_VECTORS * PARTS; part++) {
        const uint vector = item_column + part / PARTS * GROUP_COLUMNS;
        const uint column = first_column + vector * LANES + part % PARTS * RESULT_LANES;
        UNROLL_RESULTS
        for (int r = 0; r < ITEM_ROWS; r++) {
            const uint row = first_row + item_row + r * GROUP_ROWS;
            if (row < end && column < COLUMNS) STORE(SIGNED(tile.results[r][part]), batch, row, column);
        }
    }
#endif
}

#ifdef STRIP
INLINE void OWN(run)(PARAMETERS, local OWN(Shared) *const shared) {
    const uint first = GROUP_ID * STRIP, end = LESSER(first + STRIP, ROWS), column_tiles = CEIL_DIVIDE(COLUMNS, TILE_COLUMNS);
#pragma unroll 1
    for (uint iteration = 0; iteration < CEIL_DIVIDE(STRIP, TILE_ROWS) * column_tiles; iteration++) {
        const uint first_row = first + iteration / column_tiles * TILE_ROWS;
        OWN(tile)(ARGUMENTS, shared, 0, first_row, end, iteration % column_tiles * TILE_COLUMNS);
        if (SLICES > 1) barrier(CLK_LOCAL_MEM_FENCE);
    }
}
#else
KERNEL {
    local OWN(Shared) shared;
    const uint group = GROUP_ID;
    const uint column_tiles = CEIL_DIVIDE(COLUMNS, TILE_COLUMNS), row_tiles = CEIL_DIVIDE(ROWS, TILE_ROWS);
    const uint first_row = group / column_tiles % row_tiles * TILE_ROWS, batch = group / column_tiles / row_tiles;
    OWN(tile)(ARGUMENTS, &shared, batch, first_row, ROWS, group % column_tiles * TILE_COLUMNS);
}
#endif
