// Top-k for a small k. A group scans its row k times, each time for the best element that ranks after the last winner.
KERNEL {
    const int row = GROUP_ID, item = get_local_id(0);
    int last = -1;
    KEY last_key = 0;
#if GROUP_SIZE > 1
    local int bests[GROUP_SIZE];
    local KEY best_keys[GROUP_SIZE];
#endif
    for (int place = 0; place < PLACES; place++) {
        int best = -1;
        KEY best_key = 0;
        for (int index = item; index < LENGTH; index += GROUP_SIZE) {
            const KEY key = INPUT(row, index);
            if ((place == 0 || PRECEDES(last_key, last, key, index)) && (best < 0 || key > best_key))
                best = index, best_key = key;
        }
#if GROUP_SIZE > 1
        bests[item] = best, best_keys[item] = best_key;
        for (int distance = GROUP_SIZE / 2; distance > 0; distance /= 2) {
            barrier(CLK_LOCAL_MEM_FENCE);
            if (item < distance) {
                const int other = bests[item + distance];
                const KEY other_key = best_keys[item + distance];
                if (other >= 0 && (best < 0 || PRECEDES(other_key, other, best_key, best)))
                    bests[item] = best = other, best_keys[item] = best_key = other_key;
            }
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        best = bests[0], best_key = best_keys[0];
        barrier(CLK_LOCAL_MEM_FENCE);
#endif
        last = best, last_key = best_key;
        if (item == 0) STORE(CLAMP(best, LENGTH), row, place);  // a NaN, after an error, can leave no winner
    }
}
