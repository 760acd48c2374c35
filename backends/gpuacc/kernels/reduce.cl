// SLICES work-items share the steps of each output, and then combine their totals in local memory.
// Vectors run along the steps or along the outputs, and so do neighbouring work-items: whichever is dense in memory.
#if ALONG_STEPS
#define STEP_LANES LANES
#define OUTPUT_LANES 1
#define NEXT_SLICE 1
#else
#define STEP_LANES 1
#define OUTPUT_LANES LANES
#define NEXT_SLICE (GROUP_SIZE / SLICES)
#endif

KERNEL {
    const uint item = get_local_id(0), slice = item / NEXT_SLICE % SLICES;
    const uint vector = GROUP_ID * (GROUP_SIZE / SLICES) + (ALONG_STEPS ? item / SLICES : item % NEXT_SLICE);
    const bool exists = vector < VECTORS;
    const int position = vector * OUTPUT_LANES;

    SUMS total = (SUMS)(IDENTITY);
#ifdef START
    if (exists) total = START(position);
#endif
    if (exists)
        for (uint step = slice * STEP_LANES; step < STEPS; step += SLICES * STEP_LANES) {
            const SUMS next = BODY(position, step);
            total = COMBINE(total, next);
        }

#if SLICES > 1
    local SUMS totals[GROUP_SIZE];
    totals[item] = total;
    for (uint distance = SLICES / 2; distance > 0; distance /= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (slice < distance) totals[item] = total = COMBINE(total, totals[item + distance * NEXT_SLICE]);
    }
#endif

    if (!exists || slice > 0) return;
#if STEP_LANES > 1
    const union { SUMS vector; SUM lanes[LANES]; } parts = {total};
    SUM result = parts.lanes[0];
#pragma unroll
    for (int lane = 1; lane < LANES; lane++) result = COMBINE_SCALARS(result, parts.lanes[lane]);
    STORE(result, position);
#else
    STORE(total, position);
#endif
}
