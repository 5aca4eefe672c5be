"""An input that has been parsed once, as workers read, check and encode it."""
