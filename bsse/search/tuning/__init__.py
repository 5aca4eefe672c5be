"""Choosing the keys and the cells that reach a recall at the least cost."""
