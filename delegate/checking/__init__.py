"""Checks a backend's nodes against the reference, for `delegate verify` and the conformance suite."""
