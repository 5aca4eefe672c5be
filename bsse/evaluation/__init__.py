"""Measuring quality: metrics, their intervals, and calibration."""
