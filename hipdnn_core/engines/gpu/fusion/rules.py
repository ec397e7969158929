"""The planner's fusion rules. Each says whether one kind of fusion applies; only the planner acts on them."""

from collections.abc import Iterable, Mapping, Sequence

from ....graph.layout import Shape, stride_order
from ....graph.node import Node
from ....graph.tensor import TensorAttributes
from ..ir.expressions import Epilogue, Expr, Load, operation_count, walk
from ..ir.views import View

_MOST_OPERATIONS = 64
"""Of one expression or epilogue. This bounds a kernel's arguments and compile time, and keeps planning linear."""
_MOST_STORES = 16
_MOST_TERMS = 2
_LOOK_AHEAD = 8


def stays_inlined(value: Expr) -> bool:
    """Prologue fusion: whether each reader computes the value for itself, instead of loading it."""
    return operation_count(value.subexpressions) <= _MOST_OPERATIONS


def fits_epilogue(epilogue: Epilogue, value: Expr, view: View) -> bool:
    """Epilogue fusion, and horizontal fusion of pointwise work: whether a kernel can do one more store."""
    has_room = len(epilogue.stores) < _MOST_STORES and operation_count(epilogue.subexpressions) <= _MOST_OPERATIONS
    return has_room and epilogue.dims == view.dims and value.ready < epilogue.position


def reduces_in_epilogue(value: Expr, dims: Shape, kept_dims: Shape) -> bool:
    """Reduction fusion: whether the kernel that computes a value can reduce its tiles of it, so that only their totals
    go to memory."""
    epilogue = value.epilogue
    if epilogue is None or epilogue.dims != dims or 0 in dims:
        return False
    operations = operation_count(walk([value, *(stored for stored, _ in epilogue.stores)]))
    if len(epilogue.stores) + _MOST_TERMS > _MOST_STORES or operations + 4 * _MOST_TERMS > _MOST_OPERATIONS:
        return False  # all the terms of a reduction must fit, or none
    groups = [group for group in epilogue.tiled_axes if any(dims[axis] > 1 for axis in group)]
    return any(all(kept_dims[axis] == 1 for axis in group) for group in groups)


def epilogue_to_continue(dims: Shape, values: Iterable[Expr]) -> Epilogue | None:
    """Where a pointwise op uses the results of several kernels, it joins the last one that has its dims."""
    usable = [epilogue for value in values if (epilogue := value.epilogue) and epilogue.dims == dims]
    return max(usable, key=lambda epilogue: epilogue.position, default=None)


def meeting_point(readers: Mapping[TensorAttributes, Sequence[Node]], tensor: TensorAttributes) -> TensorAttributes:
    """Where a short chain of pointwise ops takes a result. Sibling fusion pays where two results get to one place."""
    for _ in range(_LOOK_AHEAD):
        last = readers[tensor][-1] if readers[tensor] else None
        if last is None or last.op.name != "pointwise" or last["out_0"].dims != tensor.dims:
            break
        tensor = last["out_0"]
    return tensor


def can_join_sibling(epilogue: Epilogue, operand: Expr) -> bool:
    """Sibling fusion, as of the two GEMMs of a gated MLP: whether an earlier kernel can take one more operand."""
    return operand.ready < epilogue.position and not epilogue.stores


def absorbed_loads(pointwise: Epilogue, dims: Shape, values: Iterable[Expr]) -> dict[Expr, Expr] | None:
    """Producer fusion, as of a residual add that is an output too: whether the kernel that computes these values
    saves a read by doing the stores of the pointwise kernel just before it. If so, what replaces each load of them."""
    written = {view: value for value, view in pointwise.stores}
    touched = {*written, *(each.view for each in pointwise.subexpressions)}
    loads = [each for each in walk(values) if isinstance(each, Load)]
    needed = [each for each in loads if each.written_by == pointwise.position]
    saves_a_read = any(each.source in touched and each.source.dims == dims for each in loads)
    if pointwise.dims != dims or not saves_a_read or any(each.view not in written for each in needed):
        return None
    if len({_innermost(view) for view in touched if view and view.dims == dims and 0 not in view.strides}) > 1:
        return None  # only the pointwise kernel has square tiles, which a transposition needs
    return {each: written[each.source] for each in needed}


def _innermost(view: View) -> int | None:
    return next((axis for axis in reversed(stride_order(view.dims, view.strides)) if view.dims[axis] > 1), None)
