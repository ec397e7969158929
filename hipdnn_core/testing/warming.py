"""Finds the sizes at which a graph needs other kernels, and builds it there. No GPU is needed."""

import random
from collections import deque
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise, product

from ..engines.gpu.backend.binaries import key_of
from ..engines.gpu.backend.build import Kernel, build_kernels
from ..engines.gpu.engine import GpuEngine, plan_steps
from ..engines.knobs import WORKSPACE_LIMIT, KnobValue
from ..graph.errors import GraphError
from ..graph.model import OpGraph
from ..ops.sizes import Family, Size
from ..program.building import tuning_for
from ..program.recording import recorded_knobs
from ..runtime.compiling import counting_misses
from ..runtime.device import Device, DeviceKind
from ..runtime.targets import Target
from ..wire.files import read_graph

Point = tuple[int, ...]
"""A value for each size of a family."""
Span = tuple[int, int]
"""The least and the greatest value."""

_LARGEST_TENSOR = 1 << 38
"""Bytes. No card holds more."""
_TELLING_SIZES = {Size.BATCH: 3, Size.LENGTH: 37, Size.KEYS: 41, Size.ROWS: 43}
_MOST_ALIGNED = 256
_QUIET_DRAWS = 200
"""The search ends when this many random points in a row need no new kernel."""


@dataclass(frozen=True)
class Recorded:
    """A graph, with the knobs that it was built with. It can be sent to another process."""

    data: bytes
    knobs: Mapping[str, KnobValue]
    target: Target
    broadcasts: bool = True

    def family(self) -> Family:
        return Family(read_graph(self.data), self.broadcasts)

    def knobs_for(self, graph: OpGraph) -> dict[str, KnobValue]:
        tuned = tuning_for(graph, GpuEngine(), Device(DeviceKind.GPU, self.target), self.knobs)
        return {**self.knobs, **(tuned or {})}


def readings(data: bytes, target: Target) -> Iterator[tuple[Hashable, Recorded]]:
    """Each way to read a file's dims of 1, with a key that it shares with the files that need the same kernels."""
    graph, knobs = read_graph(data), recorded_knobs(data)
    known = {knob.knob_id: knob for knob in GpuEngine.knobs}
    knobs = {name: known[name].checked(value) for name, value in knobs.items() if name in known}
    knobs |= {WORKSPACE_LIMIT: 0} if graph.override_shapes else {}
    for broadcasts in (True, False):
        family = Family(graph, broadcasts)
        key = family.key(_TELLING_SIZES)
        yield (key, *sorted(knobs.items())), Recorded(data, knobs, target, broadcasts)


def spans_of(family: Family, batches: Span, lengths: Span) -> list[Span]:
    """Rows may be one sequence's or a whole batch's."""
    rows = lengths[0], lengths[1] * (1 if family.sizes.get(Size.BATCH, 1) > 1 else batches[1])
    spans = {Size.BATCH: batches, Size.LENGTH: lengths, Size.KEYS: lengths, Size.ROWS: rows}
    return [spans[size] if size in family.free_sizes else (value, value) for size, value in family.sizes.items()]


def find_points(recorded: Recorded, batches: Span, lengths: Span) -> dict[Point, frozenset[str]]:
    """Sizes that together need every kernel that was found, each with the keys of its kernels. Nothing is compiled.

    The first are the graph's own. Raises GraphError if it cannot be built at those.
    """
    family = recorded.family()
    own = tuple(family.sizes.values())
    found = {own: _kernel_keys(recorded, family.graph)}

    def probe(point: Point) -> frozenset[str]:
        try:
            graph = _graph_at(family, point)
            fits = all(tensor.is_virtual or tensor.nbytes <= _LARGEST_TENSOR for tensor in graph.tensors.values())
            return _kernel_keys(recorded, graph) if fits else frozenset()
        except GraphError:  # no program can build it at these sizes either
            return frozenset()

    return found | Search(probe, spans_of(family, batches, lengths)).run(own)


def build_at(recorded: Recorded, point: Point) -> tuple[set[str], set[str]]:
    """The keys of the kernels that had to be compiled, and of all that the build needed."""
    graph = _graph_at(recorded.family(), point)
    device, knobs = Device(DeviceKind.GPU, recorded.target), recorded.knobs_for(graph)
    with counting_misses() as misses:
        keys = {kernel.binary.key for kernel in _kernels(graph, device, knobs)}
    return set(misses), keys


def _graph_at(family: Family, point: Point) -> OpGraph:
    sizes = dict(zip(family.sizes, point))
    return family.graph if sizes == family.sizes else family.at(sizes)


def _kernel_keys(recorded: Recorded, graph: OpGraph) -> frozenset[str]:
    """As planned. A kernel that turns out to need too much shared memory shrinks alike at all sizes that share it."""
    kernels = _kernels(graph, Device(DeviceKind.INTERPRETER, recorded.target), recorded.knobs_for(graph))
    return frozenset(key_of(kernel.entry.source, recorded.target) for kernel in kernels)


def _kernels(graph: OpGraph, device: Device, knobs: dict[str, KnobValue]) -> list[Kernel]:
    """Under a workspace limit, also those of each form that `GpuEngine.build` may fall back on."""
    kernels = build_kernels(plan_steps(graph, device, knobs), device, knobs)
    if WORKSPACE_LIMIT in knobs and any(view.buffer.uid is None for each in kernels for view in each.entry.views):
        planner = plan_steps(graph, device, knobs, minimal_workspace=True)
        for frugal in ({"steps": ""}, {"steps": "", "splits": knobs.get("splits") or 1}):
            kernels += build_kernels(planner, device, knobs | frugal)
    return kernels


class Search:
    """Kernels change where a size crosses a threshold, and with the powers of two that divide it.

    So from each point that needs a new kernel, each size in turn goes through all its divisibilities, and up and down
    its span, with a bisection wherever the kernels change. Random points then look for what that missed.
    """

    def __init__(self, probe: Callable[[Point], frozenset[Hashable]], spans: list[Span]) -> None:
        self._probe, self._spans = probe, spans
        self._visited: dict[Point, frozenset] = {}
        self._kernels: set[Hashable] = set()
        self._new: deque[Point] = deque()
        self._lines: set[tuple[int, Point, int]] = set()

    def run(self, start: Point) -> dict[Point, frozenset]:
        """One point for each set of kernels."""
        draws, quiet = random.Random(0), 0
        for point in (start, *product(*self._spans)):
            self._visit(tuple(min(max(value, low), high) for value, (low, high) in zip(point, self._spans)))
        while self._new or quiet < _QUIET_DRAWS * len(self._spans):
            if self._new:
                point, quiet = self._new.popleft(), 0
                for axis in range(len(point)):
                    self._sweep(point, axis)
            else:
                self._visit(tuple(_drawn(draws, *span) for span in self._spans))
                quiet += 1
        first_points = {kernels: point for point, kernels in reversed(self._visited.items()) if kernels}
        return {point: kernels for kernels, point in reversed(first_points.items())}

    def _visit(self, point: Point) -> frozenset:
        if point not in self._visited:
            self._visited[point] = kernels = self._probe(point)
            if not kernels <= self._kernels:
                self._kernels |= kernels
                self._new.append(point)
        return self._visited[point]

    def _sweep(self, point: Point, axis: int) -> None:
        (low, high), value = self._spans[axis], point[axis]

        def at(size: int) -> frozenset:
            return self._visit((*point[:axis], size, *point[axis + 1 :]))

        for size in _neighbours(value):
            if low <= size <= high:
                at(size)
        # Multiples of `step` by an odd number, which are all as divisible as the value.
        step = min(value & -value, _MOST_ALIGNED)
        first, last = -(-low // step) // 2, (high // step - 1) // 2
        ladder = sorted({first, last, *(1 << n for n in range(last.bit_length()) if 1 << n > first)})
        gaps = list(pairwise(ladder)) if first <= last else []
        while gaps:
            below, above = gaps.pop()
            if at((2 * below + 1) * step) != at((2 * above + 1) * step) and above - below > 1:
                middle = (below + above) // 2
                gaps += [(below, middle), (middle, above)]


def _neighbours(value: int) -> Iterator[int]:
    """The nearest on each side that each power of two divides, and no higher one."""
    for step in (1 << n for n in range(_MOST_ALIGNED.bit_length())):
        above = value + (step - value) % (2 * step)
        yield from (above - 2 * step, above)


def _drawn(draws: random.Random, low: int, high: int) -> int:
    """Each order of magnitude is as likely as another, and so is each divisibility."""
    value = round(low * (high / low) ** draws.random())
    step = 1 << draws.randrange(min(value, _MOST_ALIGNED).bit_length())
    return max(value - value % step, low)
