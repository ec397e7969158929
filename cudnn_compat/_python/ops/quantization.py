"""The block-scaling methods of `pygraph`."""

from collections.abc import Sequence
from types import NoneType

from ..tensors import NOT_SET, TypeLike, tensor
from .base import OpFamily, OutDims, also_in_order, at, renamed


class QuantizationOps(OpFamily):
    def block_scale_dequantize(
        self,
        input: tensor,
        descale: tensor,
        block_size: Sequence[int] | int,
        is_negative_scale: bool = False,
        compute_data_type: TypeLike = NOT_SET,
        name: str = "",
        *,
        out_dims: OutDims = None,
    ) -> tensor:
        """Multiply each block of `input` by its entry of `descale`. `block_size` gives a block's last dims."""
        return self._add(
            "block_scale_dequantize",
            name,
            compute_data_type,
            out_dims=out_dims,
            x=input,
            scale=descale,
            block_size=[block_size] if isinstance(block_size, int) else block_size,
            is_negative_scale=is_negative_scale,
        )["y"]

    @also_in_order("input group_offset block_size axis transpose", when=at(1, tensor, NoneType))
    def block_scale_quantize(
        self,
        input: tensor,
        block_size: int,
        axis: int | None = None,
        transpose: bool = False,
        compute_data_type: TypeLike = NOT_SET,
        name: str = "",
        *,
        group_offset: tensor | None = None,
        global_scale: tensor | None = None,
        out_dims: OutDims = None,
    ) -> list[tensor]:
        """[values, scales] for blocks along `axis`, by default the last. The types of the two choose the format.

        `global_scale` multiplies the input first. `group_offset` starts each group's scales on a new F8_128x4 tile.
        """
        outputs = self._add(
            "block_scale_quantize",
            name,
            compute_data_type,
            out_dims=out_dims,
            x=input,
            global_scale=global_scale,
            group_offset=group_offset,
            block_size=block_size,
            axis=axis,
            transpose=transpose,
        )
        return [outputs["y"], renamed(outputs["scale"], "scale")]
