"""Learning a model from examples of similarity, in one process or on many."""
