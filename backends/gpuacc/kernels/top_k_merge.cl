// For a large k: one pass of a merge sort of indices. ORDER holds sorted runs of RUN indices. Each index finds its
// place in the merged pair of runs by a binary search for how many in the other run precede it.
#define INDEX_AT(place) CLAMP(RUN > 1 ? ORDER(row, place) : (place), LENGTH)

KERNEL {
    if (ITEM_ID >= ITEMS) return;
    const int row = ITEM_ID / LENGTH, place = ITEM_ID % LENGTH;
    const int index = INDEX_AT(place), own_start = place & -RUN, other_start = own_start ^ RUN;
    const KEY key = INPUT(row, index);
    int low = 0, high = LESSER(LENGTH - other_start, RUN);
    while (low < high) {
        const int middle = (low + high) / 2, other = INDEX_AT(other_start + middle);
        const KEY other_key = INPUT(row, other);
        if (PRECEDES(other_key, other, key, index)) low = middle + 1;
        else high = middle;
    }
    const int merged = (place & ~RUN) + low;
    if (merged < PLACES) STORE(index, row, merged);
}
