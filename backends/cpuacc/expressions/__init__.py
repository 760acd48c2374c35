"""From an expression to one that costs fewer instructions."""
