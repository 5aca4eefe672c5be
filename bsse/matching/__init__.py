"""Deciding whether two rows are one thing: comparisons, the matcher and clusters."""
