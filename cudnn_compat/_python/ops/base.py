"""What every family of ops builds on."""

from collections.abc import Iterable, Mapping
from typing import Any, cast

from hipdnn_core import OPS
from hipdnn_core.internal import Program

from ..tensors import NOT_SET, TypeLike, core_type, tensor


def renamed(result: tensor, suffix: str) -> tensor:
    """Give a node's result NVIDIA's name for it, by which callers look it up."""
    return result.set_name(f"{result.name.rpartition('::')[0]}::{suffix}")


class OpFamily:
    """Each public method of a subclass adds a node to the graph."""

    _program: Program

    def _add(
        self,
        op: str,
        name: str,
        compute_type: TypeLike = NOT_SET,
        outputs: Iterable[str] | Mapping[str, tensor | None] = (),
        **arguments: Any,
    ) -> dict[str, tensor]:
        """Add a node and return its outputs by port. `outputs` asks for optional ones, as in `GraphModel.add`."""
        program = self._program
        node = program.model.add(OPS[op], arguments, outputs, name, core_type(compute_type), tensor)
        if program.is_lowered:  # the old plans would run without the new node
            program.reopen()
        return cast(dict[str, tensor], node.outputs)
