"""PyTorch operators over graphs, in `experimental.ops`. Importing this package imports torch."""

from . import ops

__all__ = ["ops"]
