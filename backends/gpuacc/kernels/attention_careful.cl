// Recomputes a row of attention with exact handling of overflow and NaN, if a work-item's results are not all finite.
//
// Such rows are rare, so the code is short rather than fast. Each work-item works alone, with no barrier and no local
// memory, and stores only its own columns: ITEM_VECTORS vectors, which lie COLUMN_STEP apart.

INLINE float OWN(score_of_key)(PARAMETERS, const int batch, const int row, const int key) {
#pragma OPENCL FP_CONTRACT ON
    union { DEPTHS vector; float lanes[DEPTH_LANES]; } terms = {(DEPTHS)(0)};
#pragma unroll 1
    for (int depth = 0; depth < DEPTH; depth += DEPTH_LANES)
        terms.vector += QUERY(batch, row, depth) * CAREFUL_KEY(KEY(batch, key, depth), depth);
    float product = 0;
    EACH(lane, DEPTH_LANES) product += terms.lanes[lane];
    return CAREFUL_SCORE(product, batch, row, key);
}

INLINE void OWN(redo_row)(PARAMETERS, const int batch, const int row, const int first_column) {
    float top = -FLT_MAX, total = 0;
    for (int key = 0; key < LENGTH && !isnan(total); key++) {
        const float score = OWN(score_of_key)(ARGUMENTS, batch, row, key), next_top = fmax(top, score);
        total = total * exp(top - next_top) + exp(score - next_top);
        top = next_top;
    }
    const float share = RECIPROCAL(total);
    const int is_nan = !isfinite(share), stays_nan = is_nan && !ZERO_NAN_ROWS;
    const int count = min((int)ITEM_VECTORS, (int)(WIDTH - first_column + COLUMN_STEP - 1) / COLUMN_STEP);

    COLUMNS sums[ITEM_VECTORS];
    for (int v = 0; v < count; v++) sums[v] = (COLUMNS)(stays_nan ? NAN : 0.0f);
    // Multiply even by weights of 0, so that a NaN among the values propagates.
    for (int key = 0; key < LENGTH && !stays_nan; key++) {
        const float weight = is_nan ? 0.0f : exp(OWN(score_of_key)(ARGUMENTS, batch, row, key) - top) * share;
#pragma unroll 1
        for (int v = 0; v < count; v++) {
            const int column = first_column + v * COLUMN_STEP;
            sums[v] += weight * CAREFUL_VALUE(VALUE(batch, key, column), column);
        }
    }
    for (int v = 0; v < count; v++) STORE(sums[v], batch, row, first_column + v * COLUMN_STEP);
}
