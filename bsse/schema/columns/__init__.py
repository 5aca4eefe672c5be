"""A file for each kind of column: what a batch of its cells shows, and the features they become.

Profiles add up with `+`, in any order, to the profile of all their cells.
"""
