"""The matrix-product methods of `pygraph`."""

from ..tensors import NOT_SET, TypeLike, tensor
from .base import OpFamily


class MatmulOps(OpFamily):
    def matmul(
        self,
        A: tensor,
        B: tensor,
        compute_data_type: TypeLike = NOT_SET,
        padding: float = 0.0,
        name: str = "",
        *,
        enable_pdl: bool = False,
    ) -> tensor:
        """A (..., M, K) times B (..., K, N), with the batch dims broadcast.

        `enable_pdl` asks NVIDIA's cards to overlap the launch with the kernel before it, which changes no result.
        """
        return self._add("matmul", name, compute_data_type, a=A, b=B, padding=padding)["c"]
