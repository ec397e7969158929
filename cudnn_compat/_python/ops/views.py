"""The rearranging methods of `pygraph`."""

import builtins
from collections.abc import Sequence

from .. import enums
from ..tensors import NOT_SET, TypeLike, tensor
from .base import OpFamily, OutDims, also_in_order, at

_TO_THE_END = 2**63 - 1


class ViewOps(OpFamily):
    @also_in_order("input reshape_mode", when=at(1, enums.reshape_mode))
    def reshape(
        self,
        input: tensor,
        name: str = "",
        reshape_mode: enums.reshape_mode = enums.reshape_mode.VIEW_ONLY,
        *,
        out_dims: OutDims = None,
    ) -> tensor:
        """Call `set_dim` on the result.

        VIEW_ONLY reads the input's memory through the result's dims and strides, so call `set_stride` as well: the
        default is channels-last. LOGICAL keeps the row-major order of the elements, like `numpy.reshape`.
        """
        return self._add("reshape", name, out_dims=out_dims, x=input, reshape_mode=reshape_mode)["y"]

    def transpose(
        self,
        input: tensor,
        permutation: Sequence[int],
        compute_data_type: TypeLike = NOT_SET,
        name: str = "",
        *,
        out_dims: OutDims = None,
    ) -> tensor:
        """Axis i of the result is axis `permutation[i]` of the input."""
        return self._add("transpose", name, compute_data_type, out_dims=out_dims, x=input, permutation=permutation)["y"]

    def slice(
        self,
        input: tensor,
        slices: Sequence[builtins.slice] = [],
        compute_data_type: TypeLike = NOT_SET,
        name: str = "",
        *,
        out_dims: OutDims = None,
    ) -> tensor:
        """`input[slices]`, with positive steps. The result has the strides of that view unless others are set."""
        if not all(isinstance(part, builtins.slice) for part in slices):
            raise TypeError(f"slices must be a list of slice objects, not {slices!r}")
        bounds = {
            "starts": [part.start or 0 for part in slices],
            "stops": [_TO_THE_END if part.stop is None else part.stop for part in slices],
            "steps": [1 if part.step is None else part.step for part in slices],
        }
        return self._add("slice", name, compute_data_type, (), out_dims=out_dims, x=input, **bounds)["y"]

    @also_in_order("axis in_place_index", when=at(0, int))
    def concatenate(
        self,
        inputs: Sequence[tensor],
        axis: int,
        in_place_index: int | None = None,
        name: str = "",
        *,
        out_dims: OutDims = None,
    ) -> tensor:
        """Join tensors along an axis. The input at `in_place_index` may be bound to its own part of the result."""
        return self._add("concatenate", name, out_dims=out_dims, x=inputs, axis=axis, in_place_index=in_place_index)[
            "y"
        ]
