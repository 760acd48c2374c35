"""An OpenCL device in use: its queue, its compiled programs, and what forks and exits do to it."""
