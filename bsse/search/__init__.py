"""Nearest-neighbour search over codes: the exact scan, cells, filters, joins and prediction."""
