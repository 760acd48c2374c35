"""Decides which nodes the delegate takes, and for which backends."""
