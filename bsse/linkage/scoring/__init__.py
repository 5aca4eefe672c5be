"""Scoring: the probability that a pair is a match."""
