"""Linear attention as PyTorch functions, for autograd and `torch.compile`. Editors read the generated `ops.pyi`."""

from .._torch.linear_attention.functions import FUNCTIONS as _FUNCTIONS

globals().update(_FUNCTIONS)
__all__ = sorted(_FUNCTIONS)
