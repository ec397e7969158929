"""A built plan is data: code objects, grids, and what goes into each argument."""

import ctypes
import json
from bisect import bisect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import count
from typing import Any, NamedTuple

from ....graph.errors import unsupported
from ....graph.model import OpGraph
from ....graph.tensor import TensorAttributes
from ....runtime import driver
from ....runtime.device import Device, DeviceKind
from ....runtime.tensor_maps import TensorMap
from ...interface import Plan, PlanStep, Sharing, resolve_scalar
from ..codegen.entry import Parameter, Source, passing_type
from .binaries import Binary, engine_digest

WORKSPACE_ALIGNMENT = 256
_PAYLOAD_VERSION = 1
_WORDS = {32: ctypes.c_uint32, 64: ctypes.c_uint64}


class Call(NamedTuple):
    binary: int
    grid: Sequence[int]
    first_slot: int
    descriptors: Sequence[int]
    """The slots that hold the address of a TMA descriptor's tensor. Its dims and then its strides follow."""


@dataclass
class Schedule:
    """The arguments of all calls lie in one row of 8-byte slots."""

    calls: list[Call]
    slots: list[int]
    pointers: list[tuple[int, int, int]]
    """Slot, uid and byte offset."""
    temporaries: list[tuple[int, int]]
    """Slot and byte offset in the workspace."""
    scalars: list[tuple[int, int]]
    """Slot and uid."""
    workspace_size: int
    steps: list[PlanStep]
    in_place: list[Sequence[int]] | None = None
    """The uids of an output and an input that may have one address, though one kernel is given both. None in
    the plans of release 0.1.0."""


def scalar_bits(tensor: TensorAttributes, addresses: Mapping[int, int]) -> int:
    return int.from_bytes(resolve_scalar(tensor, addresses).astype(passing_type(tensor).numpy).tobytes(), "little")


def _word_reader(tensor: TensorAttributes) -> Callable[[int], Any] | None:
    """For a runtime scalar that is passed as it lies in memory, which is far quicker than `scalar_bits`."""
    return _WORDS[tensor.bits].from_address if tensor.is_runtime and passing_type(tensor) == tensor.dtype else None


class GpuPlan(Plan):
    assumes_alignment = True
    replanned: "Callable[[], GpuPlan] | None" = None
    """For a schedule without `in_place`: today's plan of the graph, not compiled."""

    def __init__(self, graph: OpGraph, device: Device, schedule: Schedule, binaries: list[Binary]) -> None:
        self.schedule, self.binaries, self.workspace_size = schedule, binaries, schedule.workspace_size
        tensors = graph.tensors
        self._scalars = [(slot, uid, tensors[uid], _word_reader(tensors[uid])) for slot, uid in schedule.scalars]
        self._idle: list[tuple[driver.Arguments, list[tuple[int, TensorMap]]]] = []
        self._launches: dict[int, list[tuple[tuple[int, ...], int]]] = {}
        if device.ordinal >= 0:
            self._load(device.ordinal)

    def execute(self, addresses: Mapping[int, int], workspace: int, device: Device, stream: int) -> None:
        try:
            arguments, maps = self._idle.pop()
        except IndexError:  # the first call, or other threads are in theirs
            arguments, maps = self._new_arguments()
        slots = arguments.slots
        for slot, uid, offset in self.schedule.pointers:
            slots[slot] = addresses[uid] + offset
        workspace += -workspace % WORKSPACE_ALIGNMENT
        for slot, offset in self.schedule.temporaries:
            slots[slot] = workspace + offset
        for slot, uid, tensor, read in self._scalars:
            address = addresses.get(uid)
            slots[slot] = read(address).value if read and address else scalar_bits(tensor, addresses)
        if device.kind is DeviceKind.GPU:
            self._launch(device.ordinal, stream, arguments, maps)
        else:
            self._interpret(slots)
        self._idle.append((arguments, maps))

    def sharing(self, output: int, input: int) -> Sharing:
        writes, reads = self._calls_by_uid.get(output), self._calls_by_uid.get(input)
        if not (writes and reads) or reads[-1] < writes[0]:
            return Sharing.ANYHOW
        pairs = self.schedule.in_place
        if pairs is None and self.replanned:
            today = self.replanned()
            if len(set(today._calls_by_uid.get(input, ()))) == len(set(reads)):  # or it reads the input in another way
                pairs = today.schedule.in_place
        return Sharing.IN_PLACE if (output, input) in map(tuple, pairs or ()) else Sharing.NEVER

    def kernels(self) -> Mapping[str, bytes]:
        return {binary.key: binary.to_bytes() for binary in self.binaries if binary.key}

    def explain(self) -> Sequence[PlanStep]:
        return self.schedule.steps

    def sizing(self) -> Schedule:
        return self.schedule

    def resized(self, sizing: Schedule) -> "GpuPlan":
        plan = object.__new__(GpuPlan)
        vars(plan).update(vars(self), schedule=sizing, workspace_size=sizing.workspace_size, _idle=[], _launches={})
        return plan

    def payload(self) -> bytes:
        """A line of JSON, then the code objects."""
        codes = [binary.to_bytes() for binary in self.binaries]
        header = {"version": _PAYLOAD_VERSION, "sizes": list(map(len, codes)), **asdict(self.schedule)}
        return b"".join([json.dumps(header).encode(), b"\n", *codes])

    @classmethod
    def from_payload(cls, graph: OpGraph, device: Device, payload: bytes) -> "GpuPlan":
        line, _, codes = payload.partition(b"\n")
        header: dict[str, Any] = json.loads(line)
        if (version := header.pop("version")) != _PAYLOAD_VERSION:
            raise unsupported(f"the stored plan has version {version}, and this release reads {_PAYLOAD_VERSION}")
        binaries, start = [], 0
        for size in header.pop("sizes"):
            binaries.append(Binary.from_bytes(codes[start : start + size]))
            start += size
        if device.kind is not DeviceKind.GPU and any(json.loads(b.code)[-1] != engine_digest() for b in binaries):
            raise unsupported("the stored plan is the interpreter's, and calls the kernels of another release")
        header["calls"] = [Call(*call) for call in header["calls"]]
        header["steps"] = [PlanStep(**step | {"nodes": tuple(step["nodes"])}) for step in header["steps"]]
        return cls(graph, device, Schedule(**header), binaries)

    @cached_property
    def _calls_by_uid(self) -> dict[int, list[int]]:
        starts, found = [call.first_slot for call in self.schedule.calls], dict[int, list[int]]()
        for slot, uid, _ in self.schedule.pointers:
            found.setdefault(uid, []).append(bisect(starts, slot))
        return found

    def _new_arguments(self) -> tuple[driver.Arguments, list[tuple[int, TensorMap]]]:
        slots, maps = self.schedule.slots, []
        arguments = driver.Arguments(slots)
        for call in self.schedule.calls:
            for slot, form in zip(call.descriptors, self.binaries[call.binary].maps):
                numbers = slots[slot + 1 : slot + 1 + 2 * len(form.box)]
                maps.append((slot, TensorMap(form, numbers[: len(form.box)], numbers[len(form.box) :])))
                arguments.redirect(slot, maps[-1][1].address)
        return arguments, maps

    def _load(self, ordinal: int) -> list[tuple[tuple[int, ...], int]]:
        launches = []
        for index, grid, first_slot, _ in self.schedule.calls:
            binary = self.binaries[index]
            shape = binary.function_on(ordinal), *grid, binary.threads, 1, 1, binary.shared_memory
            launches.append((shape, 8 * first_slot))
        return self._launches.setdefault(ordinal, launches)

    def _launch(
        self, ordinal: int, stream: int, arguments: driver.Arguments, maps: list[tuple[int, TensorMap]]
    ) -> None:
        launches, launch = self._launches.get(ordinal) or self._load(ordinal), driver.launcher()
        try:
            previous = driver.switch_to(ordinal)
            try:
                for slot, tensor_map in maps:
                    tensor_map.point_at(arguments.slots[slot])
                for shape, offset in launches:
                    launch(*shape, stream, arguments.address + offset, 0)
            finally:
                if previous != ordinal:
                    driver.switch_to(previous)
        except RuntimeError as error:
            raise driver.failure("launching a kernel", error) from error

    def _interpret(self, slots: Any) -> None:
        from .interpreter import interpret

        for index, grid, first_slot, _ in self.schedule.calls:
            text, parameters, _ = json.loads(self.binaries[index].code)
            source = Source(self.binaries[index].name, text, tuple(Parameter(*each) for each in parameters), ())
            interpret(source, grid, (slots[slot] for slot in count(first_slot)))
