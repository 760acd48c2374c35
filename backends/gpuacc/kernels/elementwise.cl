// Each work-item stores LANES successive positions. In a scatter that adds, it does so for each of TURNS in order.
KERNEL {
    if (get_global_id(0) >= VECTORS) return;
    const int position = get_global_id(0) * LANES;
#ifdef TURNS
    for (int turn = 0; turn < TURNS; turn++) STORE(turn, position);
#else
    STORE(position);
#endif
}
