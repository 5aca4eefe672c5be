"""Scoring codes on held-out rows, choosing one, and grading the choice."""
