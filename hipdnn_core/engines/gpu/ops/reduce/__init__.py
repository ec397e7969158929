"""Reductions with arithmetic before, between and after them: norms, softmax and `reduction`."""
