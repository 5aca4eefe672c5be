"""Compiled loops over arrays. They know nothing of files or clusters."""
