"""Generates OpenCL C from expressions and templates."""
