"""The kinds of model file, behind one interface."""
