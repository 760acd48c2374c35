"""The built-in backends. They are found through entry points, like any other."""
