"""Active learning: asking people about the pairs that teach the matcher most."""
