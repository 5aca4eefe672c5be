"""A file for each format: which splits a file has, and how a worker reads one."""
