"""A module for each format, which says how a file is divided and how a worker reads a part."""
