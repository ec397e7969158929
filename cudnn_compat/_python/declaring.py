"""The part of `pygraph` that every family of ops builds on: making tensors and adding nodes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, cast

from hipdnn_core import OPS, Program, TensorAttributes, layout_of

from . import enums, tensors
from .tensors import core_type

TypeLike = Any
"""A `cudnn.data_type`, a torch dtype or a NumPy dtype."""
NOT_SET = enums.data_type.NOT_SET


class Declaring:
    _program: Program
    _declared: list[tensors.tensor]

    def _add(
        self,
        op: str,
        name: str,
        compute_type: TypeLike = NOT_SET,
        outputs: Iterable[str] | Mapping[str, tensors.tensor | None] = (),
        **arguments: Any,
    ) -> dict[str, tensors.tensor]:
        """Add a node and return its outputs by port. `outputs` asks for optional ones, as in `GraphModel.add`."""
        node = self._program.model.add(OPS[op], arguments, outputs, name, core_type(compute_type), tensors.tensor)
        return cast(dict[str, tensors.tensor], node.outputs)

    def tensor(
        self,
        dim: Sequence[int],
        stride: Sequence[int],
        data_type: TypeLike = NOT_SET,
        is_virtual: bool = False,
        is_pass_by_value: bool = False,
        ragged_offset: tensors.tensor | None = None,
        reordering_type: enums.tensor_reordering = enums.tensor_reordering.NONE,
        name: str = "",
        uid: int = -1,
    ) -> tensors.tensor:
        """Declare a tensor. Strides count elements; an unset type becomes the graph's io or intermediate type."""
        made = tensors.tensor().set_dim(dim).set_stride(stride)
        made.name, made.dtype, made.ragged_offset = name, core_type(data_type), ragged_offset
        made.is_virtual, made.is_runtime = bool(is_virtual), bool(is_pass_by_value)
        if reordering_type is not enums.tensor_reordering.NONE:
            made.set_reordering_type(reordering_type)
        if uid != -1:
            made.set_uid(uid)
        self._declared.append(made)
        return made

    def tensor_like(self, input: Any, name: str = "") -> tensors.tensor:
        """Declare a tensor like an array or like another graph tensor. A host array is marked pass-by-value."""
        if isinstance(input, TensorAttributes):
            self._declared.append(tensors.tensor().assign(input).clear_uid().set_name(name))
            return self._declared[-1]
        dims, strides, dtype, on_host = layout_of(input)
        return self.tensor(dims, strides, dtype, is_pass_by_value=on_host, name=name)
