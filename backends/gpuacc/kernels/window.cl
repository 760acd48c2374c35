// Depthwise convolution and pooling.
// A work-item computes PIXELS outputs of one row, for ITERATIONS vectors of LANES channels.
// A tap in the padding reads the nearest pixel and discards it, so that no load has to wait for a branch.
#define LAST_LEFT ((OUTPUTS_X - 1) / PIXELS * PIXELS * STRIDE_X - BEFORE_X)
// Whether a tap at this offset is inside the image for every work-item. It is a constant where the taps are unrolled.
#define IS_ALWAYS_INSIDE(reach) ((reach) >= BEFORE_X && LAST_LEFT + (reach) < WIDTH)
#define LINE_BLOCKS CEIL_DIVIDE(OUTPUTS_X, PIXELS)
#define BLOCK_ITEMS (CHANNELS / LANES / ITERATIONS)
#ifdef STRIP
#define IS_OURS(pixel) (PIXELS == 1 || (uint)(pixel) - GROUP_ID * STRIP < STRIP)
#else
#define IS_OURS(pixel) true
#endif

INLINE void OWN(item)(PARAMETERS, uint rest) {
    if (rest >= ITEMS) return;
    const int first_channel = rest % BLOCK_ITEMS * ITERATIONS * LANES;
    rest /= BLOCK_ITEMS;
    const int first_x = rest % LINE_BLOCKS * PIXELS;
    const int line = rest / LINE_BLOCKS;
    const int image = (uint)line / OUTPUTS_Y, top = (int)((uint)line % OUTPUTS_Y) * STRIDE_Y - BEFORE_Y;
    const int left = first_x * STRIDE_X - BEFORE_X;

#pragma unroll 1
    for (int iteration = 0; iteration < ITERATIONS; iteration++) {
        const int channel = first_channel + iteration * LANES;
        SUMS totals[PIXELS];
        EACH(pixel, PIXELS) totals[pixel] = (SUMS)(IDENTITY);

        UNROLL_Y
        for (int tap_y = 0; tap_y < SIZE_Y; tap_y++) {
            const int y = top + tap_y * DILATION_Y, nearest_y = BRANCHES ? y : CLAMP(y, HEIGHT);
            if (BRANCHES && (uint)y >= HEIGHT) continue;
            UNROLL_X
            for (int tap_x = 0; tap_x < SIZE_X; tap_x++) {
#ifdef WEIGHT
                const SUMS weight = WEIGHT(tap_y, tap_x, channel);
#endif
                EACH(pixel, PIXELS) {
#pragma OPENCL FP_CONTRACT ON
                    const int reach = pixel * STRIDE_X + tap_x * DILATION_X, x = left + reach;
                    const bool is_safe = IS_ALWAYS_INSIDE(reach);
                    const bool inside = (uint)y < HEIGHT && (is_safe || (uint)x < WIDTH);
                    const SUMS nearest = INPUT(image, nearest_y, is_safe ? x : CLAMP(x, WIDTH), channel);
                    const SUMS next = CHOOSE(inside, nearest, (SUMS)(IDENTITY));
#ifndef WEIGHT
                    totals[pixel] = COMBINE(totals[pixel], next);
#elif SKIPS_PADDING  // zero times an infinite weight would be NaN
                    totals[pixel] = inside ? totals[pixel] + nearest * weight : totals[pixel];
#else
                    totals[pixel] = COMBINE(totals[pixel], next * weight);
#endif
                }
            }
        }

        EACH(pixel, PIXELS) {
            const bool exists = pixel == 0 || OUTPUTS_X % PIXELS == 0 || first_x + pixel < OUTPUTS_X;
            const int position = line * OUTPUTS_X + first_x + pixel;
            if (exists && IS_OURS(position)) STORE(totals[pixel], position, channel);
        }
    }
}

#ifdef STRIP
typedef char OWN(Shared);
#define BLOCK_OF(pixel) ((pixel) / OUTPUTS_X * LINE_BLOCKS + (pixel) % OUTPUTS_X / PIXELS)

// Two groups may both compute a block of pixels. Each stores only the pixels of its own strip.
INLINE void OWN(run)(PARAMETERS, local OWN(Shared) *const unused) {
    const uint first = GROUP_ID * STRIP, end = (BLOCK_OF(first + STRIP - 1) + 1) * BLOCK_ITEMS;
#pragma unroll 1
    for (uint item = BLOCK_OF(first) * BLOCK_ITEMS + get_local_id(0); item < end; item += GROUP_SIZE)
        OWN(item)(ARGUMENTS, item);
}
#else
KERNEL { OWN(item)(ARGUMENTS, ITEM_ID); }
#endif
