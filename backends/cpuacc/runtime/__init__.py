"""Loads an Executable and runs it. Nothing here knows of ops, or imports the compiler."""
