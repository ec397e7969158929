"""PyTorch operators that work with autograd and `torch.compile`, on GPU and CPU tensors."""

from ..._alias import has_other_cudnn
from .moe_grouped_matmul import moe_grouped_matmul
from .norms import layer_norm, rms_norm
from .sdpa import scaled_dot_product_attention
from .swiglu_mlp import swiglu_mlp

__all__ = ["layer_norm", "moe_grouped_matmul", "rms_norm", "scaled_dot_product_attention", "swiglu_mlp"]

if not has_other_cudnn():  # NVIDIA's 1.23 could not define its own operators after ours
    from ..._torch import cudnn_ops  # noqa: F401
