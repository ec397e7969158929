"""The gated feed-forward block of a transformer."""

from ..._torch.mlp import swiglu_mlp

__all__ = ["swiglu_mlp"]
