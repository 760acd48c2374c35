// A running sum has to be taken in order, so each row has one work-item.
KERNEL {
    if (get_global_id(0) >= ROWS) return;
    const int row = get_global_id(0);
    SUM total = INPUT(row, 0);
    STORE(total, row, 0);
    for (int column = 1; column < COLUMNS; column++) {
        total = COMBINE(total, INPUT(row, column));
        STORE(total, row, column);
    }
}
