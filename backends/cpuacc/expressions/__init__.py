"""Rewrites expressions so that they take fewer instructions."""
