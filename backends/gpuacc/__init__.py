"""GpuAcc."""
