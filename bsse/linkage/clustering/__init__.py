"""Clustering: from scored pairs and a steward's decisions to clusters and their ids."""
