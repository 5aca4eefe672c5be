"""Pairs, labels and targets: reading them, holding some out, and partitioning the rest.

Throughout this package a *row* is a row number of the input, and a *position* is an index into an
ascending array of rows, such as `Similarity.rows`.
"""
