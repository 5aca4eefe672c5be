"""Pairs, labels and targets: reading them, holding some out, and dealing out the rest."""
