"""From a program to a program whose primitives the kernels can take."""
