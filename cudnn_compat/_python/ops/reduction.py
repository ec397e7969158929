"""The reduction methods of `pygraph`."""

from .. import enums
from ..tensors import NOT_SET, TypeLike, tensor
from .base import OpFamily, OutDims


class ReductionOps(OpFamily):
    def reduction(
        self,
        input: tensor,
        mode: enums.reduction_mode,
        compute_data_type: TypeLike = NOT_SET,
        name: str = "",
        *,
        out_dims: OutDims = None,
    ) -> tensor:
        """Reduce the input. Call `set_dim` on the result, with 1 on each axis that is to be reduced."""
        result = self._add("reduction", name, compute_data_type, (), out_dims=out_dims, mode=mode, **{"in": input})[
            "out"
        ]
        return result.set_name(result.name.removesuffix("OUT") + "Y")

    def genstats(
        self, input: tensor, compute_data_type: TypeLike = NOT_SET, name: str = "", *, out_dims: OutDims = None
    ) -> list[tensor]:
        """Each channel's sum, and its sum of squares."""
        made = self._add("genstats", name, compute_data_type, out_dims=out_dims, x=input)
        return [result.set_name(f"{result.name.rpartition('::')[0]}_{port}_output") for port, result in made.items()]
