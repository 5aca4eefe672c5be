"""A module for each kind of column, which profiles its cells and reads them as features.

A *profile* holds the statistics of a batch of cells, from which the column's kind is inferred.
Profiles add up with `+`, in any order, to the profile of all their cells.
"""
