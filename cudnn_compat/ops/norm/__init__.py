"""Norms as PyTorch operators."""

from ..._torch import cudnn_ops  # noqa: F401
from .layernorm import layer_norm
from .rmsnorm import rms_norm

__all__ = ["layer_norm", "rms_norm"]
