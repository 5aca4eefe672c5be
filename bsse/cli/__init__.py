"""The bsse command."""
