"""A built plan, with the checks that stand between a caller's buffers and the engine."""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cached_property
from itertools import chain, count
from typing import Any, NamedTuple
from weakref import ref

from ..checking.live import LiveCheck
from ..engines.interface import Engine, Plan, SizedAddresses
from ..engines.knobs import WORKSPACE_LIMIT, KnobValue
from ..graph.errors import ErrorCode, GraphError, invalid
from ..graph.model import OpGraph
from ..graph.node import ints
from ..graph.shared import Shared
from ..graph.validation import revise
from ..ops.token_scales import buffer_sized_uids
from ..runtime.addresses import is_reachable
from ..runtime.buffers import HOST, Buffer, torch_tensor_class
from ..runtime.device import Device
from .binding import Change, Slot, bind, lengthened, narrowed, realigned, restrided, slots_of, workspace_address
from .building import building, tuning_for, without_tuning
from .overlaps import Overlaps, copying
from .size_classes import Ranks, SizeClasses

Changes = tuple[Change, ...]

_VARIANTS_KEPT = 256


class _Request(NamedTuple):
    """What `with_shapes` was asked for."""

    ranks: Ranks
    any_workspace: bool
    sizes: Sequence[int]


class Executable(Shared):
    def __init__(
        self, graph: OpGraph, engine: Engine, knobs: Mapping[str, KnobValue], device: Device, plan: Plan
    ) -> None:
        self.engine, self.knobs, self.device = engine, knobs, device
        self._check = LiveCheck.if_wanted(engine, knobs)
        self._token_scales = buffer_sized_uids(graph)
        self._start(lambda: graph, plan, slots_of(graph, plan.assumes_alignment))

    def _start(self, graph: Callable[[], OpGraph], plan: Plan, slots: Sequence[Slot]) -> None:
        self._graph, self._slots = graph, slots
        self.plan = plan if self._check is None else self._check.around(graph, plan)
        self._overlaps = Overlaps(slots, graph, plan)
        self._variants: OrderedDict[Hashable, Executable] = OrderedDict()
        self._classes: dict[tuple[Ranks, bool], SizeClasses] = {}
        self._origin: tuple[ref[Executable], _Request] | None = None

    @property
    def graph(self) -> OpGraph:
        """With late-bound sizes, it is made only when it is asked for."""
        return self._graph()

    @property
    def uids(self) -> list[int]:
        """The uids that a variant pack holds, in rising order."""
        return sorted(slot.uid for slot in self._slots)

    @property
    def resized_builds(self) -> int:
        """How many times `with_shapes` has had to lower the graph again."""
        return sum(classes.builds for classes in self._classes.values())

    def with_shapes(
        self,
        uids: Sequence[int] | None,
        shapes: Sequence[Sequence[int]] | None,
        strides: Sequence[Sequence[int]] | None,
        any_workspace: bool = False,
    ) -> "Executable":
        """The same plan for other dims and strides. Within a class of sizes, that only fills in arguments and grids.

        Callers size the workspace by this plan, so the result makes do with as much if it can, unless `any_workspace`.
        """
        uids, shapes, strides = uids or (), shapes or (), strides or ()
        if not len(uids) == len(shapes) == len(strides):
            raise invalid(
                f"overrides need a shape and strides for each uid: "
                f"got {len(uids)} uids, {len(shapes)} shapes and {len(strides)} strides"
            )
        tensors, ranks, sizes = self.graph.tensors, [], list[int]()
        for uid, dims, steps in zip(ints(uids), shapes, strides):
            if tensor := tensors.get(uid):
                # Callers pass the strides of a ragged tensor's (tokens, heads, size) buffer; the declared ones stand.
                steps = tensor.strides if len(steps) != len(dims) and tensor.ragged_offset else steps
                ranks.append((uid, len(dims), len(steps)))
                sizes += (*dims, *steps)
        return self._resized(_Request(tuple(ranks), any_workspace, ints(sizes))) if ranks else self

    def plan_for(self, shapes: Sequence[Sequence[int]], strides: Sequence[Sequence[int]]) -> Plan:
        """Only the plan that `with_shapes` gives for the uids from 0 and any workspace, without `run`'s checks."""
        ranks = tuple(zip(count(), map(len, shapes), map(len, strides)))
        sizes = tuple(chain.from_iterable(chain.from_iterable(zip(shapes, strides))))
        if self._check is not None:
            return self._resized(_Request(ranks, True, sizes)).plan
        return self._size_classes(ranks, any_workspace=True).bind(sizes)[0]

    def run(self, buffers: Mapping[int, Any], workspace: Any, device: Device, stream: int) -> None:
        """Check every buffer, then queue the work."""
        if device is not self.device:
            self._check_device(device)
        torch_tensor, ordinal = torch_tensor_class(), device.ordinal
        addresses: dict[int, int] = {}
        owners: dict[int, Buffer] = {}
        changes: Changes = ()
        least = 1 if ordinal == HOST else 0  # on the host, ragged data goes to `bind`, which finds its size
        for slot in self._slots:
            uid, _, size, alignment, on_host, _, checked_types, tensor, takes_strides = slot
            array = buffers.get(uid)
            if (  # the common case, decided without the cost of `bind`
                type(array) is torch_tensor
                and array is not None
                and (array.nbytes == size if on_host else array.nbytes >= size >= least)
                and array.dtype in checked_types
                and array.get_device() == (HOST if on_host else ordinal)
                and (array.is_contiguous() or (array.stride() == tensor.strides and array.shape == tensor.dims))
                and (address := array.data_ptr())  # 0 once its storage is freed, as FSDP frees it
            ):
                pass
            elif type(array) is int and 0 < array < 2**64 and is_reachable(array, HOST if on_host else ordinal):
                address = array
            elif array is None and tensor.value is not None:
                continue
            else:
                owners[uid] = buffer = bind(slot, array, ordinal)
                address = buffer.address
                if takes_strides and (strides := restrided(slot, array)):
                    changes += (strides,)
                elif buffer.size is not None and buffer.size < size:
                    changes += (narrowed(tensor, buffer.size),)
            if address % alignment:
                changes += (realigned(tensor, address),)
            addresses[uid] = address
        for uid in self._token_scales:
            changes += lengthened(self.graph.tensors[uid], buffers[uid])
        chosen = self._changed(changes) if changes else self
        plan = chosen.plan
        # Under another name, since `workspace` may be the only reference to its array.
        scratch = workspace_address(workspace, plan.workspace_size, ordinal)
        if device.target is None:
            addresses = SizedAddresses(addresses, {uid: buffer.size for uid, buffer in owners.items()})
        if clashes := chosen._overlaps.find(addresses, scratch):
            with copying(clashes, buffers, addresses, device, stream) as moved:
                plan.execute(moved, scratch, device, stream)
        else:
            plan.execute(addresses, scratch, device, stream)

    def _resized(self, request: _Request) -> "Executable":
        if known := self._variants.get(request):
            return known
        ranks, any_workspace, sizes = request
        classes = self._size_classes(ranks, any_workspace)
        plan, extents = classes.bind(sizes)
        resized = object.__new__(Executable)
        resized._token_scales = self._token_scales
        resized.engine, resized.knobs, resized.device = self.engine, self._chosen_knobs, self.device
        resized._check = self._check
        slots = [slot.resized(extents[slot.uid]) for slot in self._slots]
        resized._start(_once(classes.revised, sizes), plan, slots)
        resized._origin = ref(self), request
        return self._kept(request, resized)

    def _size_classes(self, ranks: Ranks, any_workspace: bool) -> SizeClasses:
        classes = self._classes.get((ranks, any_workspace))
        if classes is None:
            knobs = self._variant_knobs(any_workspace)
            classes = SizeClasses(self.graph, ranks, self.engine, self.device, knobs)
            self._classes[ranks, any_workspace] = classes
        return classes

    def _changed(self, changes: Changes) -> "Executable":
        if known := self._variants.get(changes):
            return known
        # The origin's variant has classes of sizes of its own, but resizing it would undo a change of sizes.
        keeps_sizes = all(name not in ("dims", "strides") for _, name, _ in changes)
        if keeps_sizes and self._origin and (origin := self._origin[0]()):
            late = origin._changed(changes)._resized(self._origin[1])
            if late.plan.workspace_size <= self.plan.workspace_size:
                return self._kept(changes, late)
        fields: dict[int, dict[str, Any]] = {}
        for uid, name, value in changes:
            fields.setdefault(uid, {})[name] = value
        revised = revise(self.graph, fields)
        revised.override_shapes = False
        knobs = self._variant_knobs(any_workspace=False)
        knobs |= tuning_for(revised, self.engine, self.device, knobs) or {}
        with building(lambda: revised, self.engine, self.device, knobs):
            plan = self.engine.build(revised, self.device, knobs)
        return self._kept(changes, Executable(revised, self.engine, self._chosen_knobs, self.device, plan))

    @cached_property
    def _chosen_knobs(self) -> dict[str, KnobValue]:
        return without_tuning(self._graph, self.engine, self.device, self.knobs)

    def _variant_knobs(self, any_workspace: bool) -> dict[str, KnobValue]:
        return self._chosen_knobs | ({} if any_workspace else {WORKSPACE_LIMIT: self.plan.workspace_size})

    def _kept(self, key: Hashable, variant: "Executable") -> "Executable":
        """Needs no lock: each step is atomic, and two threads that miss at once only do the work twice."""
        self._variants[key] = variant
        if len(self._variants) > _VARIANTS_KEPT:
            self._variants.popitem(last=False)
        return variant

    def _check_device(self, device: Device) -> None:
        arch, built_arch = (d.target and d.target.arch for d in (device, self.device))
        if device.kind is not self.device.kind or arch != built_arch:
            raise GraphError(
                ErrorCode.HANDLE_ERROR, f"the plan was built for {self.device}, but the handle is on {device}"
            )


def _once(revised: Callable[[Sequence[int]], OpGraph], sizes: Sequence[int]) -> Callable[[], OpGraph]:
    """As `functools.cache` would, which takes as long to set up as a replay takes to run."""
    made: list[OpGraph] = []

    def graph() -> OpGraph:
        if not made:
            made.append(revised(sizes))
        return made[0]

    return graph
