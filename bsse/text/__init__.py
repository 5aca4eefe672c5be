"""Rows with text: from their values to weighted tokens, and from those to features."""
