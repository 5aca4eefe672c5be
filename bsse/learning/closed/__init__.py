"""Codes in closed form: plain, whitened and PSH."""
