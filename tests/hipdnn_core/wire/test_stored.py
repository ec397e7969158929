"""The files in `stored/` were written by the release in their names. Add to them; never write them again."""

import json
from enum import Enum
from pathlib import Path

import numpy as np
import pytest

import hipdnn_core as dnn
from hipdnn_core import OPS, DataType, Graph, NumericalNote, Out, Program, find_device, read_graph
from hipdnn_core.wire import files
from tests.native_graphs import filled, ok, plugin_handle, refused, relu_graph

STORED = Path(__file__).with_name("stored")
A, B = np.random.default_rng(0).standard_normal((2, 1, 16, 16), np.float32)


@pytest.fixture
def handle():
    with dnn.create_handle(device="cpu") as handle:
        yield handle


def check_result(graph, handle):
    """The stored graph is cos(a @ b * an int8 constant of 2) * a runtime scalar whose default is 3."""
    for scalar, factor in (({}, 3), ({4: 5.0}, 5)):
        result = np.full_like(A, np.nan)
        ok(graph.execute(handle, {1: A, 2: B, 3: result, **scalar}, None))
        np.testing.assert_allclose(result, np.cos(A @ B * 2) * factor, atol=1e-4)


@pytest.mark.parametrize("path", sorted(STORED.glob("*/graph*")), ids=lambda path: f"{path.parent.name}/{path.name}")
def test_a_stored_graph_still_opens_and_computes_the_same(handle, path):
    ok((graph := Graph()).from_binary(handle, path.read_bytes()))
    assert graph.get_execution_plan_count() == ("plan" in path.name)
    if not graph.get_execution_plan_count():
        ok(graph.build(handle))
    check_result(graph, handle)


@pytest.mark.parametrize("release", sorted(STORED.iterdir()), ids=lambda path: path.name)
def test_a_stored_plan_and_a_ragged_offset_still_open(handle, release):
    ok((graph := Graph()).from_compiled_plan_binary(handle, (release / "plan.cpu.bin").read_bytes()))
    check_result(graph, handle)
    offsets = read_graph((release / "ragged.bin").read_bytes()).tensors[1].ragged_offset
    assert (offsets.uid, offsets.dims, offsets.dtype) == (9, (3, 1, 1, 1), DataType.INT64)


def vocabulary():
    """What a stored custom op may name, and what it means by leaving an option out."""
    words = set()
    for op in OPS.values():
        words |= {f"{op.name} {port}" for port in (*op.inputs, *op.outputs)}
        for key, attr in op.attrs.items():
            words.add(f"{op.name} {key}={getattr(attr.default, 'name', attr.default)}")
            if isinstance(attr.kind, type) and issubclass(attr.kind, Enum):
                words |= {f"{attr.kind.__name__}.{member}" for member in attr.kind.__members__}
    return words


@pytest.mark.parametrize("release", sorted(STORED.iterdir()), ids=lambda path: path.name)
def test_no_name_or_default_that_files_rely_on_has_changed(release):
    assert set(json.loads((release / "vocabulary.json").read_bytes())) <= vocabulary()


def test_every_changed_bit_of_a_stored_plan_is_noticed_or_harmless(handle):
    data = (STORED / "0.1.0" / "graph_and_plan.cpu.bin").read_bytes()
    graph, plan = files.read_graph_and_plan(data)
    for place in range(len(data)):
        damaged = data[:place] + bytes([data[place] ^ 1 << place % 8]) + data[place + 1 :]
        try:
            other_graph, other_plan = files.read_graph_and_plan(damaged)
        except dnn.GraphError:
            continue
        assert other_graph.key() == graph.key()
        assert other_plan is None or (other_plan.config, other_plan.payload) == (plan.config, plan.payload)


def test_a_plan_from_a_later_release_is_refused(handle, monkeypatch):
    ok((graph := relu_graph()[0]).build(handle))
    with monkeypatch.context() as later:
        later.setattr(files, "_PLAN_VERSION", 2)
        data = graph.to_binary()[0]
    refused(Graph().from_binary(handle, data), "UNSUPPORTED_GRAPH_FORMAT", "format 2.2")


def test_an_engine_that_cannot_store_its_plan_gives_a_bare_graph():
    with plugin_handle("faulty.py") as handle:
        graph = relu_graph()[0]
        refused(graph.to_compiled_plan_binary()[1], "INVALID_VALUE", "no compiled execution plan")
        ok(graph.build(handle))
        assert graph.to_binary()[0][4:8] != b"HDGP"
        refused(graph.to_compiled_plan_binary()[1], "GRAPH_NOT_SUPPORTED", "FAULTY")
        refused(graph.from_compiled_plan_binary(handle, graph.to_binary()[0]), "INVALID_VALUE")


def test_without_its_engine_a_plan_is_rebuilt_no_less_deterministic(caplog):
    with dnn.create_handle(device="cpu") as handle:
        ok((graph := relu_graph()[0]).build(handle))
    with plugin_handle("faulty.py") as handle:
        (program := Program()).deserialize(graph.to_binary()[0], handle)
    (entry,) = program.plans
    assert entry.name == "FAULTY_v1" and NumericalNote.NONDETERMINISTIC not in entry.candidate.numerical_notes
    assert "is not used" in caplog.text


def test_a_plugins_payload_and_knobs_come_back(monkeypatch):
    with plugin_handle(Path(__file__).parents[3] / "examples" / "engine_plugin.py") as handle:
        graph, (engine,) = Graph().set_compute_data_type(DataType.FLOAT), handle.engines
        a = dnn.TensorAttributes().set_dim([4, 4]).set_stride([4, 1]).set_data_type(DataType.FLOAT)
        graph.matmul(a, a, dnn.MatmulAttributes()).set_output(True).set_data_type(DataType.FLOAT)
        ok(graph.build_operation_graph(handle))
        ok(graph.create_execution_plan_ext(engine.id, [("blocked.rows", 48)]))
        assert filled(graph.get_workspace_size, into=Out) == 0
        monkeypatch.setattr(engine, "build", None)
        (program := Program()).deserialize(graph.to_binary()[0], handle, find_device("cpu"))
    assert (program.executable().plan.rows, program.entry(0).knobs) == (48, {"blocked.rows": 48})
