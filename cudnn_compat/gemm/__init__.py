"""PyTorch operators made of GEMMs. Importing this package imports torch."""

from .ops import moe_grouped_matmul, situ_mlp, swiglu_mlp, swiglu_moe

__all__ = ["moe_grouped_matmul", "situ_mlp", "swiglu_mlp", "swiglu_moe"]
