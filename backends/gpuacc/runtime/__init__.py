"""Runs an `Executable` as a workload. A start from the cache needs only this package and `device`."""
