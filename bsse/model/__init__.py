"""What turns a row into a code: scaling, projections, thresholds and weights."""
