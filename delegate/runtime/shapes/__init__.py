"""Shapes that are not fixed: open sizes, and axes that hold padding."""
