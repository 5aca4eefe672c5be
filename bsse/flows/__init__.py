"""Prefect flows. A task is a whole stage."""
