"""Merging: one record for each cluster or entity."""
