"""Reductions with arithmetic before, between and after them: what norms, softmax and `reduction` are made of."""

from .step import Fold

__all__ = ["Fold"]
