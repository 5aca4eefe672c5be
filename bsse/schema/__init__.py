"""What columns mean: the stored schema, and how each kind of column is read."""
