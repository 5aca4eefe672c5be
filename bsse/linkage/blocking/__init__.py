"""Blocking: choosing the few pairs that are worth scoring."""
