// Each work-item stores LANES adjacent positions. An accumulating scatter applies ITERATIONS updates to each in order.
KERNEL {
    if (ITEM_ID >= VECTORS) return;
    const int position = ITEM_ID * LANES;
#ifdef ITERATIONS
    for (int iteration = 0; iteration < ITERATIONS; iteration++) STORE(iteration, position);
#else
    STORE(position);
#endif
}
