// Depthwise convolution and pooling. A work-item makes PIXELS outputs of one row, each LANES channels wide.
// A tap in the padding reads the nearest pixel and discards it, so that no load has to wait for a branch.
KERNEL {
    uint rest = ITEM_ID;
    if (rest >= ITEMS) return;
    const int channel = rest % (CHANNELS / LANES) * LANES;
    rest /= CHANNELS / LANES;
    const int first_x = rest % CEIL_DIVIDE(OUTPUTS_X, PIXELS) * PIXELS;
    const int line = rest / CEIL_DIVIDE(OUTPUTS_X, PIXELS);
    const int image = (uint)line / OUTPUTS_Y, top = (int)((uint)line % OUTPUTS_Y) * STRIDE_Y - BEFORE_Y;

    SUMS totals[PIXELS];
#pragma unroll
    for (int pixel = 0; pixel < PIXELS; pixel++) totals[pixel] = (SUMS)(IDENTITY);

#if UNROLL_Y
#pragma unroll
#else
#pragma unroll 1
#endif
    for (int tap_y = 0; tap_y < SIZE_Y; tap_y++) {
        const int y = top + tap_y * DILATION_Y;
#if UNROLL_X
#pragma unroll
#else
#pragma unroll 1
#endif
        for (int tap_x = 0; tap_x < SIZE_X; tap_x++) {
#ifdef WEIGHT
            const SUMS weight = WEIGHT(tap_y, tap_x, channel);
#endif
#pragma unroll
            for (int pixel = 0; pixel < PIXELS; pixel++) {
#pragma OPENCL FP_CONTRACT ON
                const int x = (first_x + pixel) * STRIDE_X + tap_x * DILATION_X - BEFORE_X;
                const bool inside = (uint)y < HEIGHT && (uint)x < WIDTH;
                const SUMS nearest = INPUT(image, CLAMP(y, HEIGHT), CLAMP(x, WIDTH), channel);
#ifdef WEIGHT
                const SUMS total = COMBINE(totals[pixel], nearest * weight);
                totals[pixel] = inside ? total : totals[pixel];  // zero times an infinite weight would be NaN
#else
                const SUMS next = CHOOSE(inside, nearest, (SUMS)(IDENTITY));
                totals[pixel] = COMBINE(totals[pixel], next);
#endif
            }
        }
    }

#pragma unroll
    for (int pixel = 0; pixel < PIXELS; pixel++)
        if (pixel == 0 || first_x + pixel < OUTPUTS_X) STORE(totals[pixel], line * OUTPUTS_X + first_x + pixel, channel);
}
