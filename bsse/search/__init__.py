"""Finding and using the nearest codes."""
