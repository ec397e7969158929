"""Cuts a graph into steps, in one pass over its nodes.

Pointwise ops and views launch nothing: they build expressions. An expression is computed where it is needed, in the
epilogue of the kernel whose result it uses, in the prologue of the kernel that reads it, or else in a pointwise kernel.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ...graph.layout import packed_strides, stride_order
from ...graph.model import OpGraph
from ...graph.node import Node, Op
from ...graph.tensor import TensorAttributes
from ...graph.types import DataType
from ...ops.attention import score_nodes
from ...runtime.targets import Target
from .expressions import Expr, Outlet, Result, Scalar, load
from .memory import View, temporary
from .packing import packed, whole_bytes
from .steps import Pointwise, Step

Lowering = Callable[[Node, "Planner"], None]
LOWERINGS: dict[str, Lowering] = {}
PLACEMENTS: dict[str, Lowering] = {}

_LARGEST_EXPRESSION = 64
"""In parts. This bounds a kernel's arguments and compile time, and keeps planning linear."""
_MOST_STORES = 16


def _registering(table: dict[str, Lowering], ops: Iterable[Op]) -> Callable[[Lowering], Lowering]:
    def register(function: Lowering) -> Lowering:
        table.update({op.name: function for op in ops})
        return function

    return register


def lowers(*ops: Op) -> Callable[[Lowering], Lowering]:
    """Register the function that takes a node's inputs from the planner and defines its outputs there."""
    return _registering(LOWERINGS, ops)


def places(*ops: Op) -> Callable[[Lowering], Lowering]:
    """Register a function that may give a node's inputs `homes`. These run first, from the last node to the first."""
    return _registering(PLACEMENTS, ops)


@dataclass
class Planned:
    step: Step
    nodes: list[str]
    outlets: Sequence[Outlet]
    writes: bool

    @property
    def is_needed(self) -> bool:
        return self.writes or not self.outlets or any(outlet.stores for outlet in self.outlets)


class Planner:
    def __init__(self, graph: OpGraph, target: Target, tf32: bool = False, is_frugal: bool = False) -> None:
        self.graph, self.target = graph, target
        self.tf32 = tf32 and target.has_tf32
        self.is_frugal = is_frugal
        """Whether copies that only add speed must be left out, to save workspace."""
        self.steps: list[Planned] = []
        self.homes = {tensor: View.of(tensor) for tensor in graph.outputs}
        """Where a tensor is stored as soon as it is defined."""
        self.notes: dict[Any, Any] = {}
        """For a lowering to remember something from one node to another."""
        self._values: dict[TensorAttributes, Expr] = {}
        self._stored: dict[TensorAttributes, Expr] = {}
        inside_attention = score_nodes(graph)
        nodes = [node for node in graph.live_nodes if node not in inside_attention]
        for node in reversed(nodes):
            if node.op.name in PLACEMENTS:
                PLACEMENTS[node.op.name](node, self)
        for self._node in nodes:
            LOWERINGS[self._node.op.name](self._node, self)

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
        return self._in_memory(tensor) if tensor in self._stored or self.value(tensor).outlet else self.value(tensor)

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
        outlets = [value.outlet for value in values]
        usable = [outlet for outlet in outlets if outlet and outlet.dims == tuple(dims)]
        kept = max(usable, key=lambda outlet: outlet.position, default=None)
        values = [self.read(t) if at not in (None, kept) else v for t, v, at in zip(tensors, values, outlets)]
        if kept and max(value.ready for value in values) >= kept.position:
            values = [self.read(tensor) for tensor in tensors]
        return values

    def add(self, step: Step, *outlets: Outlet, writes: Sequence[View] = ()) -> None:
        """Append a step, after getting its inputs and before defining its outputs.

        `writes` are the views that it fills by itself and that later nodes read.
        """
        for outlet in outlets:
            outlet.position = len(self.steps)
            outlet.needs_barrier = bool(step.multiplies) and self.target.family == "hopper"
        for view in writes:
            view.buffer.ready = len(self.steps)
        nodes = [] if isinstance(step, Pointwise) else [self._node.name]
        self.steps.append(Planned(step, nodes, outlets, bool(writes)))

    def destination(self, tensor: TensorAttributes) -> View:
        """Memory for a kernel to write an output to by itself. Afterwards, define the tensor as a `load` of it."""
        strides = packed_strides(tensor.dims, stride_order(tensor.dims, tensor.strides))
        return self.homes.get(tensor) or temporary(tensor.dims, tensor.dtype, strides)

    def define(self, tensor: TensorAttributes | None, value: Expr) -> None:
        """Give an output, if the node has it, its value, which is rounded to its type."""
        if tensor is None:
            return
        self._values[tensor] = value = value.to(tensor.dtype)
        if value.view is None:
            value.nodes += (self._node.name,)
        if home := self.homes.get(tensor):
            self.store(value, home)
            self._stored[tensor] = load(home).to(tensor.dtype)
        if len(value.parts) > _LARGEST_EXPRESSION:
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
        outlet = value.outlet
        if outlet and not self._can_take(outlet, value, view):
            value, outlet = self._without_results(value, outlet), None
        if outlet is None:
            last = self.steps[-1].step if self.steps else None
            if not (isinstance(last, Pointwise) and self._can_take(last.outlet, value, view)):
                last = Pointwise(view.dims, self.target)
                self.add(last, last.outlet)
            outlet = last.outlet
        outlet.stores.append((value, view))
        view.buffer.ready = max(view.buffer.ready, outlet.position)

    def _can_take(self, outlet: Outlet, value: Expr, view: View) -> bool:
        has_room = len(outlet.stores) < _MOST_STORES and len(outlet.parts) <= _LARGEST_EXPRESSION
        return has_room and outlet.dims == view.dims and value.ready < outlet.position

    def _without_results(self, value: Expr, outlet: Outlet) -> Expr:
        def spilled(part: Expr) -> Expr:
            if not isinstance(part, Result):
                return part
            if (outlet, part.place) not in self.notes:
                view = temporary(outlet.dims, part.dtype)
                outlet.stores.append((part, view))
                view.buffer.ready = outlet.position
                self.notes[outlet, part.place] = load(view)
            return self.notes[outlet, part.place]

        return value.rewritten(spilled)

    def _in_memory(self, tensor: TensorAttributes) -> Expr:
        if tensor not in self._stored:
            narrowest = self.value(tensor).narrowest.dtype
            self._stored[tensor] = load(self.view(tensor, narrowest)).to(tensor.dtype)
        return self._stored[tensor]
