"""Writes kernels as LLVM vector code, and compiles them."""
