"""From primitives to an Executable: their kernels, their order among threads, and their places in memory."""
