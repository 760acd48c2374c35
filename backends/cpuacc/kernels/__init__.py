"""One writer of code per kind of primitive."""
