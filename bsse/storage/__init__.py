"""The stored index: versions, manifest, codes, rows and bucket tables."""
