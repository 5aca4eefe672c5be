"""Stored entities: clustering again what has changed, lasting ids, and their history."""
