"""CpuAcc."""
