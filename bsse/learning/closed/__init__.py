"""Codes in closed form: plain, whitened, ridge and PSH."""
