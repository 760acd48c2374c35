// Each work-item stores LANES successive positions. A scatter that accumulates applies TURNS updates to each, in order.
KERNEL {
    if (ITEM_ID >= VECTORS) return;
    const int position = ITEM_ID * LANES;
#ifdef TURNS
    for (int turn = 0; turn < TURNS; turn++) STORE(turn, position);
#else
    STORE(position);
#endif
}
