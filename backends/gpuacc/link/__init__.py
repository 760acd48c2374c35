"""From kernels to one program, with its memory planned and its schedules tuned."""
