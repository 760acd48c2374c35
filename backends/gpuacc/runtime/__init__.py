"""From an `Executable` to a workload. A start from the cache needs only this and `device`."""
