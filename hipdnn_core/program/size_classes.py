"""Late-bound sizes. A graph is lowered once for each class of sizes, and other sizes of the class only replay the
arithmetic that gave its arguments and grids. A class is all the sizes for which lowering takes the same branches."""

from collections import deque
from collections.abc import Callable, Mapping, Sequence
from itertools import islice
from typing import Any

from ..engines.interface import Engine, Plan
from ..engines.knobs import KnobValue
from ..graph.model import OpGraph
from ..graph.traced import Trace
from ..graph.validation import revise
from ..runtime.device import Device
from ..runtime.forks import delaying_forks
from ..runtime.logs import log
from .binding import Extent, extents_of

Ranks = tuple[tuple[int, int, int], ...]
"""For each tensor that is resized: its uid, and how many dims and how many strides it gets."""

_CLASSES_KEPT = 128


class SizeClasses:
    """Plans of one graph for new `sizes`, which list the dims and then the strides of each tensor of `ranks`."""

    def __init__(
        self, graph: OpGraph, ranks: Ranks, engine: Engine, device: Device, knobs: Mapping[str, KnobValue]
    ) -> None:
        self._graph, self._ranks, self._engine, self._device, self._knobs = graph, ranks, engine, device, knobs
        self._classes: deque[tuple[Callable[..., Any], Plan]] = deque(maxlen=_CLASSES_KEPT)
        self._steady: list[int | None] = []
        """The sizes that no caller has changed yet. They stay constants, which keeps a replay short."""
        for uid, *counts in ranks:
            for declared, count in zip((graph.tensors[uid].dims, graph.tensors[uid].strides), counts):
                self._steady += declared if len(declared) == count else [None] * count
        self.builds = 0

    def bind(self, sizes: Sequence[int]) -> tuple[Plan, Mapping[int, Extent]]:
        for replay, plan in tuple(self._classes):
            if replayed := replay(*sizes):
                sizing, extents = replayed
                return plan.resized(sizing), extents
        self.builds += 1
        if self._engine.binds_sizes_late:
            try:
                return self._traced(sizes)
            except Exception as error:  # a fault of the sizes is raised again below, with plain numbers in it
                log.debug("the graph %r was not traced: %r", self._graph.name, error)
        graph = self.revised(sizes)
        return self._built(graph), extents_of(graph)

    def revised(self, sizes: Sequence[int]) -> OpGraph:
        rest = iter(sizes)
        changes = {
            uid: {"dims": tuple(islice(rest, dims)), "strides": tuple(islice(rest, strides))}
            for uid, dims, strides in self._ranks
        }
        graph = revise(self._graph, changes)
        graph.override_shapes = False
        return graph

    def _traced(self, sizes: Sequence[int]) -> tuple[Plan, Mapping[int, Extent]]:
        self._steady = [size if size == steady else None for size, steady in zip(sizes, self._steady)]
        trace = Trace(len(sizes))
        variables = [trace.variable(place, size) for place, size in enumerate(sizes)]
        graph = self.revised([each if steady is None else int(each) for each, steady in zip(variables, self._steady)])
        plan = self._built(graph)
        replay = trace.replayer((plan.sizing(), extents_of(graph)))
        sizing, extents = replay(*sizes)
        plan = plan.resized(sizing)  # which lets go of the trace
        self._classes.appendleft((replay, plan))
        return plan, extents

    def _built(self, graph: OpGraph) -> Plan:
        with delaying_forks():
            return self._engine.build(graph, self._device, self._knobs)
