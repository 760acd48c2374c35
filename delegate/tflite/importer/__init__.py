"""Translates the host's nodes into a graph. `ops/` has a function for each TFLite op, which `registry` lists."""
