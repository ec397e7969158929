"""The part of `pygraph` that every family of ops builds on: making tensors and adding nodes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, cast

from hipdnn_core import OPS, ScalarType, TensorAttributes, packed_strides
from hipdnn_core.internal import Program, layout_of

from . import enums, tensors
from .errors import translated
from .tensors import core_type

TypeLike = Any
"""A `cudnn.data_type`, a torch dtype or a NumPy dtype."""
NOT_SET = enums.data_type.NOT_SET
FIRST_UID = 1


def renamed(result: tensors.tensor, suffix: str) -> tensors.tensor:
    """Give a node's result NVIDIA's name for it, by which callers look it up."""
    return result.set_name(f"{result.name.rpartition('::')[0]}::{suffix}")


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
        program = self._program
        node = program.model.add(OPS[op], arguments, outputs, name, core_type(compute_type), tensors.tensor)
        if program.is_lowered:  # the old plans would run without the new node
            self._program = Program(program.model, FIRST_UID)
            self._program.filter, self._program.kernel_cache = program.filter, program.kernel_cache
        return cast(dict[str, tensors.tensor], node.outputs)

    def tensor(
        self,
        dim: Sequence[int],
        stride: Sequence[int] | None = None,
        data_type: TypeLike = NOT_SET,
        is_virtual: bool = False,
        is_pass_by_value: bool = False,
        ragged_offset: tensors.tensor | None = None,
        reordering_type: enums.tensor_reordering | None = enums.tensor_reordering.NONE,
        name: str = "",
        uid: int | None = -1,
        ragged_offset_multiplier: int = 1,
        alignment_value: int = 1,
    ) -> tensors.tensor:
        """Declare a tensor. Strides count elements, and are row-major if left out.

        An unset type becomes the graph's intermediate type for a virtual tensor, and its io type otherwise.
        """
        made = tensors.tensor().set_dim(dim)
        made.set_stride(packed_strides(made.dims) if stride is None else stride)
        made.set_name(name).set_data_type(data_type)
        made.is_virtual, made.is_runtime = bool(is_virtual), bool(is_pass_by_value)
        if ragged_offset is not None:
            made.set_ragged_offset(ragged_offset)
        if reordering_type is not None and reordering_type is not enums.tensor_reordering.NONE:
            made.set_reordering_type(reordering_type)
        if uid is not None and uid != -1:
            made.set_uid(uid)
        if ragged_offset_multiplier != 1 or alignment_value != 1:
            made.set_ragged_offset_multiplier(ragged_offset_multiplier).set_alignment_value(alignment_value)
        self._declared.append(made)
        return made

    def tensor_like(
        self, input: Any = None, name: str = "", is_virtual: bool | None = None, *, template: Any = None
    ) -> tensors.tensor:
        """Declare a tensor like an array or like another graph tensor. A host array is marked pass-by-value.

        `template` is 1.35's name for `input`.
        """
        source = template if input is None else input
        if isinstance(source, TensorAttributes):
            self._declared.append(made := tensors.tensor().assign(source).clear_uid().set_name(name))
        else:
            dims, strides, dtype, on_host = layout_of(source)
            made = self.tensor(dims, strides, dtype, is_pass_by_value=on_host and not is_virtual, name=name)
        return made if is_virtual is None else made.set_is_virtual(is_virtual)

    @translated
    def tensor_scalar(self, value: Any, scalar_type: enums.scalar_type, name: str = "") -> tensors.tensor:
        """A scalar that needs no buffer. A RUNTIME_PARAM takes another value from the variant pack, if that has one.

        A float is FLOAT, an int INT32 where it fits, and a NumPy number keeps its type.
        """
        self._declared.append(tensors.tensor(value, ScalarType[scalar_type.name]).set_name(name))
        return self._declared[-1]

    def _all_tensors(self) -> list[tensors.tensor]:
        """The declared tensors in order, then the others that nodes use."""
        return cast(list[tensors.tensor], list(dict.fromkeys([*self._declared, *self._program.model.find_tensors()])))

    def _find_named(self, name: str) -> tensors.tensor | None:
        found = [each for each in self._all_tensors() if each.name == name]
        if len(found) > 1:
            raise ValueError(f"{len(found)} tensors are called {name!r}: use the tensor itself or its uid")
        return found[0] if found else None
