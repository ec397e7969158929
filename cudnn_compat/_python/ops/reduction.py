"""The reduction methods of `pygraph`."""

from collections.abc import Callable, Sequence
from functools import partial
from types import NoneType
from typing import Any, cast

from hipdnn_core.internal import add_custom_reduction

from .. import enums
from ..identities import custom_reduction_identity
from ..tensors import NOT_SET, TypeLike, core_type, tensor
from .base import OpFamily, OutDims, also_in_order, at, renamed


class ReductionOps(OpFamily):
    @also_in_order("input group_offset mode", when=at(1, tensor, NoneType))
    def reduction(
        self,
        input: tensor,
        mode: enums.reduction_mode,
        compute_data_type: TypeLike = NOT_SET,
        name: str = "",
        group_offset: tensor | None = None,
        *,
        out_dims: OutDims = None,
    ) -> tensor:
        """Reduce the input. Give `out_dims`, or call `set_dim` on the result, with 1 on each axis to be reduced.

        With `group_offset` (groups, 1, 1), the input is (1, rows, columns) and the result has an entry for each group.
        """
        inputs = {"in": input, "group_offset": group_offset}
        result = self._add("reduction", name, compute_data_type, (), out_dims, mode=mode, **inputs)["out"]
        return result.set_name(result.name.removesuffix("OUT") + "Y")

    def custom_reduction(
        self,
        inputs: Sequence[tensor],
        reducer: Callable[[Any, list[tensor], list[tensor]], Sequence[tensor]],
        reducer_semantic_key: str,
        reduction_dims: Sequence[int],
        identity_values: Sequence[custom_reduction_identity],
        *,
        compute_data_types: Sequence[TypeLike] | None = None,
        compute_data_type: TypeLike = None,
        name: str = "",
    ) -> list[tensor]:
        """Reduce up to 8 tensors of equal dims together. Each result has its input's type, and 1 on `reduction_dims`.

        `reducer(graph, lhs, rhs)` is called now, and combines two lists of scalars with pointwise ops. It must be
        associative and commutative. `key()` covers those ops, so `reducer_semantic_key` is not needed.
        """
        if compute_data_types is not None and compute_data_type is not None:
            raise ValueError("custom_reduction takes compute_data_types or compute_data_type, not both")
        if strays := [each for each in identity_values if not isinstance(each, custom_reduction_identity)]:
            raise TypeError(f"identity_values must come from custom_reduction_identity, not be {strays[0]!r}")
        arrays: dict[tensor, Any] = {}
        streams = [self._as_tensor(each, arrays) for each in inputs]
        identities = [tensor(each._value) for each in identity_values]
        types = [compute_data_type] * len(streams) if compute_data_types is None else compute_data_types
        results = add_custom_reduction(
            self._program.model,
            streams,
            identities,
            cast(Any, partial(reducer, self)),
            reduction_dims,
            [core_type(each) for each in types],
            name,
            tensor,
        )
        self._added(results, arrays)
        return [renamed(cast(tensor, result), f"Y{stream}") for stream, result in enumerate(results)]

    def genstats(
        self, input: tensor, compute_data_type: TypeLike = NOT_SET, name: str = "", *, out_dims: OutDims = None
    ) -> list[tensor]:
        """Each channel's sum, and its sum of squares."""
        made = self._add("genstats", name, compute_data_type, out_dims=out_dims, x=input)
        return [result.set_name(f"{result.name.rpartition('::')[0]}_{port}_output") for port, result in made.items()]
