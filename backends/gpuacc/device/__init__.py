"""An open OpenCL device: its context, its compiled programs, and its safety across forks and exits."""
