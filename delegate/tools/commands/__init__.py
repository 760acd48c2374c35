"""One module for each command, and what they need for measuring and comparing."""
