"""Translates TFLite nodes into a graph. `ops/` has a function for each TFLite op, and `registry` lists them."""
