// A running sum has to be taken in order, so each row has one work-item.
KERNEL {
    if (ITEM_ID >= ROWS) return;
    const int row = ITEM_ID;
    SUM total = INPUT(row, 0);
#ifdef START
    total = COMBINE(START(row), total);
#endif
    STORE(total, row, 0);
    for (int column = 1; column < COLUMNS; column++) {
        total = COMBINE(total, INPUT(row, column));
        STORE(total, row, column);
    }
}
