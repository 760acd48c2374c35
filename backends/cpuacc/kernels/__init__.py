"""A code generator for each kind of primitive."""
