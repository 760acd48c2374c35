"""Writes kernels as LLVM vector code."""
