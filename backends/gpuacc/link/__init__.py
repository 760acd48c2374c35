"""Links kernels into one program, plans its memory, and tunes its schedules."""
