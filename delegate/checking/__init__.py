"""Judges a backend's nodes against the reference. `delegate verify` and the conformance suite both build on it."""
