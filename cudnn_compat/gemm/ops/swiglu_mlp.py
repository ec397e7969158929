"""The gated feed-forward blocks of transformers."""

from ..._torch.mlp import situ_mlp, swiglu_mlp

__all__ = ["situ_mlp", "swiglu_mlp"]
