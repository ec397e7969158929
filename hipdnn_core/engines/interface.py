"""What an engine is. Ours and third parties' implement the same classes."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from typing import Any

import numpy as np

from ..graph.errors import bad_buffer, unsupported
from ..graph.model import OpGraph
from ..graph.shared import Shared
from ..graph.tensor import TensorAttributes
from ..runtime import host_memory
from ..runtime.device import Device
from .knobs import Knob, KnobValue


class BehaviorNote(IntEnum):
    RUNTIME_COMPILATION = 0
    REQUIRES_LAYOUT_TRANSFORM = 1
    SUPPORTS_GRAPH_CAPTURE = 2
    EXTERNAL_LIBRARY_DEPENDENCY = 3
    SUPPORTS_EXECUTION_PLAN_SERIALIZATION = 4


class NumericalNote(IntEnum):
    NOT_SET = 0
    TENSOR_CORE = 1
    DOWN_CONVERT_INPUTS = 2
    REDUCED_PRECISION_REDUCTION = 3
    FFT = 4
    NONDETERMINISTIC = 5
    WINOGRAD = 6
    WINOGRAD_TILE_4x4 = 7
    WINOGRAD_TILE_6x6 = 8
    WINOGRAD_TILE_13x13 = 9
    STRICT_NAN_PROP = 10


@dataclass(frozen=True)
class Candidate:
    """One way in which an engine offers to run a graph: building it with these knobs gives that plan."""

    label: str = ""
    knobs: Mapping[str, KnobValue] = field(default_factory=dict)
    numerical_notes: frozenset[NumericalNote] = frozenset()


class SizedAddresses(dict[int, int]):
    """What a plan for the CPU is given, so that it can keep ragged data inside its buffers."""

    def __init__(self, addresses: Mapping[int, int], sizes: Mapping[int, int | None]) -> None:
        super().__init__(addresses)
        self.sizes = sizes
        """In bytes, by uid, where the buffer tells."""


class Sharing(IntEnum):
    """How an output may overlap an input, with the results of separate buffers."""

    NEVER = 0
    IN_PLACE = 1
    """At the input's very address."""
    ANYHOW = 2


class Plan(ABC):
    """A graph, ready to run. Many threads may execute one plan at once."""

    workspace_size: int = 0
    assumes_alignment: bool = False
    """If set, a call whose buffers are less aligned than their tensors declare gets a plan of its own."""

    @abstractmethod
    def execute(self, addresses: Mapping[int, int], workspace: int, device: Device, stream: int) -> None:
        """Queue the work. `addresses` is keyed by uid; a runtime scalar's is a host address, valid during the call."""

    def sharing(self, output: int, input: int) -> Sharing:
        """By uid. Where a call's buffers overlap in another way, `execute` is given a copy of the input."""
        return Sharing.NEVER

    def payload(self) -> bytes:
        """What `Engine.load` needs, for engines with the SUPPORTS_EXECUTION_PLAN_SERIALIZATION note."""
        raise unsupported("this engine's plans cannot be serialized")

    def kernels(self) -> Mapping[str, bytes]:
        """What a caller's `KernelCache` should keep of this plan, under keys that cover all that decides the code."""
        return {}

    def explain(self) -> Sequence["PlanStep"]:
        return ()

    def sizing(self) -> Any:
        """For `Engine.binds_sizes_late`: every number that follows from sizes, in containers and dataclasses."""
        raise NotImplementedError

    def resized(self, sizing: Any) -> "Plan":
        """The same kernels, with other numbers in the places of `sizing`'s."""
        raise NotImplementedError


@dataclass(frozen=True)
class PlanStep:
    """One kernel of a plan, for people to read."""

    kernel: str
    nodes: tuple[str, ...]
    details: Mapping[str, int | str] = field(default_factory=dict)
    legend: str = ""
    """What the details that are particular to this kernel mean."""


def engine_id_of(name: str) -> int:
    """hipDNN's id of an engine: the FNV-1a hash of its name, read as a signed number."""
    digest = 0xCBF29CE484222325 if name else 0
    for byte in name.encode():
        digest = (digest ^ byte) * 0x100000001B3 % 2**64
    return digest - 2**64 * (digest >= 2**63)


def parse_engine_id(text: str) -> int:
    """The id that a decimal or 0x number, or else an engine's name, stands for."""
    try:
        return (int(text, 0) + 2**63) % 2**64 - 2**63
    except ValueError:
        return engine_id_of(text)


class Engine(Shared, ABC):
    name: str
    api_version: tuple[int, int, int] = (1, 0, 0)
    """The version of hipDNN's engine API that it knows. It is never shown a graph with a later feature."""
    knobs: Sequence[Knob] = ()
    behavior_notes: frozenset[BehaviorNote] = frozenset()
    binds_sizes_late: bool = False
    """Whether `build` can take traced dims and strides, so that one build serves a class of sizes."""

    @cached_property
    def id(self) -> int:
        return engine_id_of(self.name)

    def serves(self, device: Device) -> bool:
        """Whether the engine works on this kind of device at all."""
        return True

    @abstractmethod
    def candidates(self, graph: OpGraph, device: Device) -> Sequence[Candidate]:
        """The plans on offer, best first. To refuse the graph, raise a GRAPH_NOT_SUPPORTED error that says why."""

    def configure(self, graph: OpGraph, device: Device, config: bytes) -> None:
        """Gets a caller's own knob settings as an `EngineConfig` buffer, as soon as they are given. May refuse them."""

    @abstractmethod
    def build(self, graph: OpGraph, device: Device, knobs: Mapping[str, KnobValue]) -> Plan:
        """`knobs` are a candidate's or the caller's. Defaults are not filled in."""

    def tuned_knobs(self, graph: OpGraph, device: Device) -> Mapping[str, KnobValue] | None:
        """The winner for the graph's class of sizes, which may be empty. None if no graph at all has been tuned."""
        return None

    def load(self, graph: OpGraph, device: Device, payload: bytes) -> Plan:
        raise unsupported(f"{self.name} cannot load a serialized plan")


def resolve_scalar(tensor: TensorAttributes, addresses: Mapping[int, int]) -> np.generic:
    """The value of a pass-by-value tensor in one call: the caller's if it may give one and did, else its own."""
    address = addresses.get(tensor.get_uid()) if tensor.is_runtime else None
    if address:
        return host_memory.read(address, tensor.dtype, (1,), (1,))[0]
    if tensor.value is None:
        raise bad_buffer(f"the variant pack has no value for the runtime scalar {tensor}")
    return tensor.value.astype(tensor.dtype.numpy)
