"""Cases generated to fit what a backend supports. CpuRef, which the written cases test, is the reference."""
