"""The rotary-embedding methods of `pygraph`."""

from ..tensors import NOT_SET, TypeLike, tensor
from .base import OpFamily, OutDims, renamed


class RopeOps(OpFamily):
    def rope(
        self,
        input: tensor,
        freqs: tensor,
        output_scale: float = 1.0,
        rope_dim: int = 0,
        compute_data_type: TypeLike = NOT_SET,
        name: str = "",
        *,
        out_dims: OutDims = None,
    ) -> tensor:
        """Rotate the last `rope_dim` elements (0: all) of `input` (B, H, S, D), and scale the whole.

        `freqs` is (S or more, 1, 1, rope_dim); the first half of a row holds its position's angles.
        """
        options = {"output_scale": output_scale, "rope_dim": rope_dim, "position_table": True}
        return renamed(
            self._add("rope", name, compute_data_type, (), out_dims=out_dims, x=input, freqs=freqs, **options)["y"],
            "OUTPUT",
        )

    def rope_backward(
        self,
        dY: tensor,
        freqs: tensor,
        output_scale: float = 1.0,
        rope_dim: int = 0,
        compute_data_type: TypeLike = NOT_SET,
        name: str = "",
        *,
        out_dims: OutDims = None,
    ) -> tensor:
        """The gradient of `rope` with the same arguments."""
        options = {"output_scale": output_scale, "rope_dim": rope_dim, "position_table": True}
        return self._add(
            "rope_backward", name, compute_data_type, (), out_dims=out_dims, dy=dY, freqs=freqs, **options
        )["dx"]
