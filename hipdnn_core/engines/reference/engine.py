"""Runs a graph node by node on host memory."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from ...graph.model import OpGraph
from ...ops.callbacks import callback_nodes
from ...ops.declaration import import_families
from ...runtime.device import Device, DeviceKind
from ...wire.graphs import API_VERSION
from ..interface import BehaviorNote, Candidate, Engine, NumericalNote, Plan, PlanStep, Sharing
from ..knobs import KnobValue
from ..support import check_nodes
from .values import FUNCTIONS, Values


class ReferencePlan(Plan):
    def __init__(self, graph: OpGraph) -> None:
        self._graph = graph
        in_callbacks = callback_nodes(graph)
        self._nodes = [node for node in graph.live_nodes if node not in in_callbacks]

    def execute(self, addresses: Mapping[int, int], workspace: int, device: Device, stream: int) -> None:
        values = Values(self._graph, addresses)
        readers = Counter(tensor for node in self._graph.live_nodes for tensor in node.inputs.values())
        with np.errstate(all="ignore"):  # infinities and NaNs are results here, as on a GPU
            for node in self._nodes:
                FUNCTIONS[node.op.name](node, values)
                for tensor in node.inputs.values():
                    readers[tensor] -= 1
                    if not readers[tensor]:
                        values.release(tensor)
        values.commit()

    def sharing(self, output: int, input: int) -> Sharing:
        return Sharing.ANYHOW

    def payload(self) -> bytes:
        return b""  # the graph is the plan

    def explain(self) -> Sequence[PlanStep]:
        return [PlanStep(f"numpy {node.op.name}", (node.name,)) for node in self._graph.live_nodes]


class ReferenceEngine(Engine):
    name = "REFERENCE_ENGINE"
    api_version = API_VERSION
    behavior_notes = frozenset({BehaviorNote.SUPPORTS_EXECUTION_PLAN_SERIALIZATION})

    def serves(self, device: Device) -> bool:
        return device.kind is DeviceKind.CPU

    def candidates(self, graph: OpGraph, device: Device) -> Sequence[Candidate]:
        check_nodes(graph, FUNCTIONS)
        return [Candidate(numerical_notes=frozenset({NumericalNote.STRICT_NAN_PROP}))]

    def build(self, graph: OpGraph, device: Device, knobs: Mapping[str, KnobValue]) -> Plan:
        return ReferencePlan(graph)

    def load(self, graph: OpGraph, device: Device, payload: bytes) -> Plan:
        return ReferencePlan(graph)


import_families(__name__.rpartition(".")[0])
