"""One round of boosting: propose candidates, scan them over all rows, update the weights."""
