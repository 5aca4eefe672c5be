"""Training all the bits together, by gradient descent on soft codes."""
