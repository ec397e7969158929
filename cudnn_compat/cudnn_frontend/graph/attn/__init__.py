"""The C++ `graph::attn` namespace."""

from . import score_modifiers

__all__ = ["score_modifiers"]
