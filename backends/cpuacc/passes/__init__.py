"""Passes that rewrite a program into primitives that the kernels support."""
