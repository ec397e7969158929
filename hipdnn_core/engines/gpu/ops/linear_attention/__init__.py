"""Linear attention: one chunked forward pass, one backward pass and one decoding kernel for all families."""
