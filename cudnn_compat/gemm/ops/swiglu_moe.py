"""The gated feed-forward block of a mixture of experts."""

from ..._torch.moe import swiglu_moe

__all__ = ["swiglu_moe"]
