"""Users' files and frames, read as features, ids, labels and pairs."""
