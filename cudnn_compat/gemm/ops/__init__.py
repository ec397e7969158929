"""PyTorch operators that work with autograd and `torch.compile`, on GPU and CPU tensors."""

from ..._torch import cudnn_ops  # noqa: F401
from .moe_grouped_matmul import moe_grouped_matmul
from .swiglu_mlp import situ_mlp, swiglu_mlp
from .swiglu_moe import swiglu_moe

__all__ = ["moe_grouped_matmul", "situ_mlp", "swiglu_mlp", "swiglu_moe"]
