"""Gives each node to a backend, and cuts the graph into partitions that each run on one."""
