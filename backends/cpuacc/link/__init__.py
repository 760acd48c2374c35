"""Turns primitives into an Executable: their kernels, their schedule on threads, and their memory layout."""
