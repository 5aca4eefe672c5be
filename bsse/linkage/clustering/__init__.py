"""Clustering: from scored pairs to entities, their ids and their merged records."""
