"""Reads a model as the interpreter holds it, through its C ABI, and has the interpreter replace nodes."""
