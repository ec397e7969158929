"""The grouped matmul of a mixture of experts."""

from ..._torch.moe import moe_grouped_matmul

__all__ = ["moe_grouped_matmul"]
