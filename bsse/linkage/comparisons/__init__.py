"""Comparisons: the numbers that describe how two records agree."""
