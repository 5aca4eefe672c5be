"""From a user's table to features, ids, labels and pairs: profile, infer a schema, apply it."""
