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
from ..runtime.logs import log
from .binding import Extent, extents_of
from .building import building, tuning_for
from .recording import recording_folder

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
        graph, engine, device = self.revised(sizes), self._engine, self._device
        tuned = tuning_for(graph, engine, device, self._knobs)
        knobs = {**self._knobs, **(tuned or {})}
        with building(lambda: graph, engine, device, knobs):
            if engine.binds_sizes_late:
                try:
                    return self._traced(sizes, knobs, by_magnitude=tuned is not None or bool(recording_folder()))
                except Exception as error:  # a fault of the sizes is raised again below, with plain numbers in it
                    log.debug("the graph %r was not traced: %r", self._graph.name, error)
            return engine.build(graph, device, knobs), extents_of(graph)

    def revised(self, sizes: Sequence[int]) -> OpGraph:
        rest = iter(sizes)
        changes = {
            uid: {"dims": tuple(islice(rest, dims)), "strides": tuple(islice(rest, strides))}
            for uid, dims, strides in self._ranks
        }
        graph = revise(self._graph, changes)
        graph.override_shapes = False
        return graph

    def _traced(
        self, sizes: Sequence[int], knobs: Mapping[str, KnobValue], by_magnitude: bool
    ) -> tuple[Plan, Mapping[int, Extent]]:
        """With `by_magnitude`, the class ends at each power of two, as those of tuning and recording do."""
        self._steady = [size if size == steady else None for size, steady in zip(sizes, self._steady)]
        trace = Trace(len(sizes))
        variables = [trace.variable(place, size) for place, size in enumerate(sizes)]
        graph = self.revised([each if steady is None else int(each) for each, steady in zip(variables, self._steady)])
        if by_magnitude:
            for dim in (dim for uid, _, _ in self._ranks for dim in graph.tensors[uid].dims):
                int((dim - 1).bit_length())  # which leaves a guard
        plan = self._engine.build(graph, self._device, knobs)
        replay = trace.replayer((plan.sizing(), extents_of(graph)))
        sizing, extents = replay(*sizes)
        plan = plan.resized(sizing)  # which lets go of the trace
        self._classes.appendleft((replay, plan))
        return plan, extents
