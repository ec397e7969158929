"""hipDNN's verification harness: a graph on the handle's engine, against the reference run from its bytes."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ..checking.comparison import Mismatch
from ..engines.knobs import KnobSetting
from ..graph.tensor import TensorAttributes
from ..native.graph import Graph
from ..native.results import Out
from ..program.handle import Handle
from ..runtime.device import CPU
from ..wire.files import read_graph
from .bundle import GraphTensorBundle
from .execution import build_reference
from .inputs import global_test_seed, seeded_inputs
from .validators import AllCloseValidator, RmsValidator, Validator, sentinel

_SMOKE_SEED = 42


class CpuReferenceGraphExecutor:
    def execute(self, data: bytes, variant_pack: Mapping[int, Any]) -> None:
        """Run a serialized graph on host buffers, with the reference engine."""
        build_reference(read_graph(data)).run(variant_pack, None, CPU, 0)


class GraphVerificationHarness:
    """A wrong result raises `Mismatch`, and a call that fails raises `GraphError`."""

    def __init__(self, handle: Handle) -> None:
        self.handle = handle
        self._validators: dict[TensorAttributes, Validator] = {}

    def register_validator(self, tensor: TensorAttributes, atol: float, rtol: float | None = None) -> None:
        """One tolerance serves as both. The tensor needs no uid or type yet."""
        self._validators[tensor] = AllCloseValidator(atol, atol if rtol is None else rtol)

    def register_rms_validator(self, tensor: TensorAttributes, tolerance: float) -> None:
        self._validators[tensor] = RmsValidator(tolerance)

    def initialize_bundle(self, graph: Graph, bundle: GraphTensorBundle, seed: int) -> None:
        """Sentinels in the outputs and `seeded_inputs` in the inputs. Override it for other data."""
        bundle.sentinel_fill_output_tensors()
        for uid, values in seeded_inputs(read_graph(_serialized(graph)), seed).items():
            bundle[uid] = values

    def verify_graph(self, graph: Graph, seed: int | None = None) -> None:
        """Build the graph, run it, and check each output with its validator."""
        seed = global_test_seed() if seed is None else seed
        graph.build(self.handle).raise_if_bad()
        got, want = GraphTensorBundle(graph), GraphTensorBundle(graph)
        if not got.output_tensor_ids:
            raise Mismatch("the graph has no output to check: every result is virtual")
        for bundle in (got, want):
            self.initialize_bundle(graph, bundle, seed)
        self._execute(graph, got)
        CpuReferenceGraphExecutor().execute(_serialized(graph), want.to_host_variant_pack())
        for uid in sorted(got.output_tensor_ids):
            tensor, reference, result = got.tensors[uid], want[uid], got[uid]
            if tensor not in self._validators:
                raise Mismatch(f"no validator is registered for {tensor}")
            if tensor.ragged_offset is not None:  # what lies past the sequences is not written, on either side
                written = ~(_is_sentinel(tensor, reference) & _is_sentinel(tensor, result))
                reference, result = reference[written], result[written]
            if objection := self._validators[tensor].objection(reference, result):
                raise Mismatch(f"{tensor} does not match with seed {seed}: {objection}")

    def execute_graph_with_knobs(self, graph: Graph, settings: Iterable[KnobSetting]) -> GraphTensorBundle:
        """A smoke run of the best engine with these knobs. Nothing is compared; the bundle has the results."""
        engine_ids: list[int] = []
        graph.build_operation_graph(self.handle).raise_if_bad()
        graph.get_ranked_engine_ids(engine_ids).raise_if_bad()
        graph.create_execution_plan_ext(engine_ids[0], settings).raise_if_bad()
        graph.build_plans().raise_if_bad()
        bundle = GraphTensorBundle(graph)
        self.initialize_bundle(graph, bundle, _SMOKE_SEED)
        self._execute(graph, bundle)
        return bundle

    def _execute(self, graph: Graph, bundle: GraphTensorBundle) -> None:
        size = Out()
        graph.get_workspace_size(size).raise_if_bad()
        pack, workspace = bundle.to_device_variant_pack(self.handle), bundle.allocate_workspace(self.handle, size.value)
        graph.execute(self.handle, pack, workspace).raise_if_bad()
        bundle.to_host_variant_pack()  # waits for the GPU, so that a fault there is raised here


def _serialized(graph: Graph) -> bytes:
    data, error = graph.to_binary()
    error.raise_if_bad()
    return data


def _is_sentinel(tensor: TensorAttributes, values: np.ndarray) -> np.ndarray:
    return np.asarray(np.isnan(values.astype(np.float64)) | (values == sentinel(tensor.dtype)))
