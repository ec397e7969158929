"""Cuts a graph into steps, in one pass over its nodes.

Pointwise ops and views launch nothing: they build expressions. An expression is computed where it is needed, in the
epilogue of the kernel whose result it uses, in the prologue of the kernel that reads it, or else in a pointwise kernel.
`rules` says when each applies.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cached_property

from ....graph.layout import Shape, packed_strides, stride_order
from ....graph.model import OpGraph
from ....graph.node import Node, Op
from ....graph.tensor import TensorAttributes
from ....graph.types import DataType
from ....ops.callbacks import callback_nodes
from ....runtime.targets import Target
from ..ir.expressions import Epilogue, Expr, Result, Scalar, load
from ..ir.views import View, temporary
from . import rules
from .packing import packed, whole_bytes
from .pointwise import Pointwise
from .steps import Planned, Step
from .verifier import verify_steps

Lowering = Callable[[Node, "Planner"], None]
LOWERINGS: dict[str, Lowering] = {}
_ASSIGNMENTS: dict[str, Lowering] = {}


def _registering(table: dict[str, Lowering], ops: Iterable[Op]) -> Callable[[Lowering], Lowering]:
    def register(function: Lowering) -> Lowering:
        table.update({op.name: function for op in ops})
        return function

    return register


def lowers(*ops: Op) -> Callable[[Lowering], Lowering]:
    """Register the function that takes a node's inputs from the planner and defines its outputs there."""
    return _registering(LOWERINGS, ops)


def assigns_destinations(*ops: Op) -> Callable[[Lowering], Lowering]:
    """Register a function that may give a node's inputs `destinations`. These run first, from the last node back."""
    return _registering(_ASSIGNMENTS, ops)


class Planner:
    def __init__(self, graph: OpGraph, target: Target, tf32: bool = False, minimal_workspace: bool = False) -> None:
        self.graph, self.target = graph, target
        self.tf32 = tf32 and target.has_tf32
        self.minimal_workspace = minimal_workspace
        """Whether copies that only add speed must be left out, to save workspace."""
        self._steps: list[Planned] = []
        self.destinations = {tensor: View.of(tensor) for tensor in graph.outputs}
        """Where a tensor is stored as soon as it is defined."""
        self._siblings: dict[Hashable, Planned] = {}
        self._spilled: dict[tuple[Epilogue, int], Expr] = {}
        self._values: dict[TensorAttributes, Expr] = {}
        self._stored: dict[TensorAttributes, Expr] = {}
        in_callbacks = callback_nodes(graph)
        nodes = [node for node in graph.live_nodes if node not in in_callbacks]
        for node in reversed(nodes):
            if node.op.name in _ASSIGNMENTS:
                _ASSIGNMENTS[node.op.name](node, self)
        for self._node in nodes:
            LOWERINGS[self._node.op.name](self._node, self)
        self.steps: Sequence[Planned] = tuple(planned for planned in self._steps if planned.is_needed)
        """The plan. It does not exist while lowerings run, which reach steps only through the methods below."""
        verify_steps(self.steps)

    @cached_property
    def readers(self) -> dict[TensorAttributes, list[Node]]:
        found: dict[TensorAttributes, list[Node]] = {tensor: [] for tensor in self.graph.tensors.values()}
        for node in self.graph.live_nodes:
            for tensor in node.inputs.values():
                found[tensor].append(node)
        return found

    def value(self, tensor: TensorAttributes) -> Expr:
        """The tensor as it was defined, which may be in terms of a kernel's results."""
        if tensor not in self._values:
            self._values[tensor] = Scalar(tensor.dtype, (), tensor) if tensor.is_scalar else load(View.of(tensor))
        return self._values[tensor]

    def read(self, tensor: TensorAttributes) -> Expr:
        """The tensor as an expression that any later step can compute: a prologue."""
        return self._in_memory(tensor) if tensor in self._stored or self.value(tensor).epilogue else self.value(tensor)

    def to_reduce(self, tensor: TensorAttributes, kept_dims: Shape) -> Expr:
        """As `read`, but in terms of its kernel's results if that kernel can begin the reduction."""
        value = self.value(tensor)
        return value if rules.reduces_in_epilogue(value, tensor.dims, kept_dims) else self.read(tensor)

    def view(
        self,
        tensor: TensorAttributes,
        dtype: DataType | None = None,
        fits: Callable[[View], bool] = lambda view: True,
        strides: Sequence[int] | None = None,
    ) -> View:
        """The tensor in memory, with its dims. If it is not there in this type and in a way that fits, it is put into
        the workspace, with these strides or else packed in its own order."""
        dtype, value = dtype or tensor.dtype, self.value(tensor)
        for known in (value, self._stored.get(tensor, value)):
            found = known.to(dtype).view
            found = found and (found if found.dims == tensor.dims else found.broadcast_to(tensor.dims))
            if found and fits(found):
                return found
        strides = strides or packed_strides(tensor.dims, stride_order(tensor.dims, tensor.strides))
        self.store(value, view := temporary(tensor.dims, dtype, strides))
        if dtype == tensor.dtype:
            self._stored[tensor] = load(view)
        return view

    def operands(self, dims: Sequence[int], tensors: Sequence[TensorAttributes]) -> list[Expr]:
        """The tensors as expressions that may be combined, element by element, into one of these dims."""
        values = [self.value(tensor) for tensor in tensors]
        kept = rules.epilogue_to_continue(tuple(dims), values)
        values = [value if value.epilogue in (None, kept) else self.read(t) for t, value in zip(tensors, values)]
        values = [self._unless_stored(tensor, value, dims, kept) for tensor, value in zip(tensors, values)]
        if kept and max(value.ready for value in values) >= kept.position:
            values = [self.read(tensor) for tensor in tensors]
        return values

    def add(self, step: Step, *epilogues: Epilogue, writes: Sequence[View] = ()) -> None:
        """Append a step, after getting its inputs and before defining its outputs.

        `writes` are the views that it fills by itself and that later nodes read.
        """
        for epilogue in epilogues:
            epilogue.position = len(self._steps)
            epilogue.hides_results = bool(step.mma_types) and self.target.miscompiles_mma_registers
        for view in writes:
            view.buffer.ready = len(self._steps)
        op, nodes = ("", []) if isinstance(step, Pointwise) else (self._node.op.name, [self._node.name])
        self._steps.append(Planned(step, op, nodes, epilogues, bool(writes)))

    def await_sibling(self, shared: Hashable, result: TensorAttributes) -> None:
        """Let a later node with the same `shared` operand and layouts join the step that was just added."""
        self._siblings[shared, rules.meeting_point(self.readers, result)] = self._steps[-1]

    def join_sibling(self, shared: Hashable, result: TensorAttributes, operand: Expr) -> Step | None:
        """A step that awaits this node, if there is one. The caller gives it the further operand."""
        planned = self._siblings.pop((shared, rules.meeting_point(self.readers, result)), None)
        if planned is None or not rules.can_join_sibling(planned.epilogues[0], operand):
            return None
        planned.nodes.append(self._node.name)
        return planned.step

    def absorb_pointwise(self, dims: Shape, values: Sequence[Expr]) -> tuple[list[tuple[Expr, View]], dict[Expr, Expr]]:
        """Remove the pointwise step just before, if the step that is added next, which computes these values, should
        do its work. The results are the stores that it must then do, and what replaces the loads of them."""
        last = self._last_pointwise()
        recomputed = None if last is None else rules.absorbed_loads(last, dims, values)
        if last is None or recomputed is None:
            return [], {}
        self._steps.pop()
        return last.stores, recomputed

    def destination(self, tensor: TensorAttributes) -> View:
        """Memory for a kernel to write an output to by itself. Afterwards, define the tensor as a `load` of it."""
        strides = packed_strides(tensor.dims, stride_order(tensor.dims, tensor.strides))
        return self.destinations.get(tensor) or temporary(tensor.dims, tensor.dtype, strides)

    def define(self, tensor: TensorAttributes | None, value: Expr) -> None:
        """Give an output, if the node has it, its value, which is rounded to its type."""
        if tensor is None:
            return
        self._values[tensor] = value = value.to(tensor.dtype)
        if value.view is None:
            value.labels += (self._node.name,)
        if destination := self.destinations.get(tensor):
            self.store(value, destination)
            self._stored[tensor] = load(destination).to(tensor.dtype)
        if not rules.stays_inlined(value):
            self._values[tensor] = self._in_memory(tensor)

    def store(self, value: Expr, view: View) -> None:
        """Have the value, broadcast to the view's dims, computed and written there."""
        value = value.to(view.dtype)
        if 0 in view.dims or (value.view and value.view.broadcast_to(view.dims) == view.broadcast_to(view.dims)):
            return
        if in_bytes := whole_bytes(view):
            spread = temporary(view.dims, view.dtype, packed_strides(view.dims, stride_order(view.dims, view.strides)))
            self.store(value, spread)
            value, view = packed(spread, in_bytes, view.bits), in_bytes
        epilogue = value.epilogue
        if epilogue and not rules.fits_epilogue(epilogue, value, view):
            value, epilogue = self._without_results(value, epilogue), None
        if epilogue is None:
            epilogue = self._last_pointwise()
            if epilogue is None or not rules.fits_epilogue(epilogue, value, view):
                step = Pointwise(view.dims, self.target)
                self.add(step, epilogue := step.epilogue)
        epilogue.stores.append((value, view))
        view.buffer.ready = max(view.buffer.ready, epilogue.position)

    def _unless_stored(self, tensor: TensorAttributes, value: Expr, dims: Sequence[int], kept: Epilogue | None) -> Expr:
        """A later kernel loads an output instead of computing it again, from inputs that it may have replaced."""
        stored = self._stored.get(tensor) if tensor in self.destinations and not value.epilogue else None
        if stored is None:
            return value
        joined = kept or self._last_pointwise()
        is_later = joined is None or stored.ready < joined.position or joined.dims != tuple(dims)
        return stored if is_later else value

    def _last_pointwise(self) -> Epilogue | None:
        last = self._steps[-1].step if self._steps else None
        return last.epilogue if isinstance(last, Pointwise) else None

    def _without_results(self, value: Expr, epilogue: Epilogue) -> Expr:
        def spilled(expr: Expr) -> Expr:
            if not isinstance(expr, Result):
                return expr
            if (epilogue, expr.index) not in self._spilled:
                view = temporary(epilogue.dims, expr.dtype)
                epilogue.stores.append((expr, view))
                view.buffer.ready = epilogue.position
                self._spilled[epilogue, expr.index] = load(view)
            return self._spilled[epilogue, expr.index]

        return value.rewritten(spilled)

    def _in_memory(self, tensor: TensorAttributes) -> Expr:
        if tensor not in self._stored:
            narrowest = self.value(tensor).narrowest.dtype
            self._stored[tensor] = load(self.view(tensor, narrowest)).to(tensor.dtype)
        return self._stored[tensor]
