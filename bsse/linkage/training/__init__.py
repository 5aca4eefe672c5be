"""Training a matcher: from labels, pairs or answers, or from no examples at all."""
