"""The stages of `build`, `append` and `delete`, each of which publishes a version."""
