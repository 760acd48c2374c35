"""Turns a graph and a list of backends into something that runs.

A start from the cache needs only `opening`, `pipeline`, `store` and `diagnostics`. So they import
no graph, and this file imports nothing.
"""
