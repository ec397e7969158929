import json
from enum import Enum
from random import Random

import ml_dtypes
import numpy as np
import pytest

import hipdnn_core as dnn
from hipdnn_core import OPS, DataType, Graph, GraphModel, TensorAttributes, read_graph, write_graph, write_graph_json
from hipdnn_core.testing.cases import CASES
from hipdnn_core.wire import flatbuffer, nodes
from hipdnn_core.wire.schema import types
from tests.native_graphs import new_graph, ok, plugin_handle, pointwise, relu_graph, tensor

FORMS = [write_graph, write_graph_json]
TENSOR_FIELDS = [name for name in TensorAttributes.__annotations__ if name != "ragged_offset"]


def contents(graph):
    """All that a graph holds, as text, so that a NaN equals itself and a type or a sign cannot hide."""
    tensors = {
        uid: [t.ragged_offset and t.ragged_offset.uid, *(getattr(t, name) for name in TENSOR_FIELDS)]
        for uid, t in sorted(graph.tensors.items())
    }
    settings = [getattr(graph, name) for name in GraphModel.__annotations__ if name != "nodes"]
    return repr((settings, tensors, [*map(node_contents, graph.nodes)]))


def node_contents(node):
    ports = sorted((port, t.uid) for port, t in (node.inputs | node.outputs).items())
    return node.op.name, node.name, node.compute_type, ports, [node.attr(key) for key in node.op.attrs]


def lowered(graph):
    program = dnn.Program(graph._state.model)
    program.lower(dnn.Handle(dnn.find_device("cpu")))
    return program.graph


@pytest.mark.parametrize("op", sorted({case.op for case in CASES.values()}))
def test_every_row_of_the_case_table_survives(op):
    for case in (case for case in CASES.values() if case.op == op):
        random = Random(case.name)
        graph = case.on(random.choice(case.types), random.choice(case.layouts)).lowered()
        for write in FORMS:
            loaded = read_graph(write(graph))
            assert (contents(loaded), loaded.key()) == (contents(graph), graph.key()), case.name


def samples(attr):
    if isinstance(attr.kind, type) and issubclass(attr.kind, Enum):
        return list(attr.kind)
    numbers = [0, -3, 7, 2**40, 2**70]
    by_kind = {bool: [False, True], int: numbers, float: [0.0, 0.1, 128**-0.5, -np.inf, -3.4028235e38, 1e300]}
    return by_kind.get(attr.kind) or [(number, 2) for number in numbers]


@pytest.mark.parametrize("name", OPS)
def test_every_port_and_every_value_of_every_option_survives(name):
    op, uids = OPS[name], iter(range(1000))
    tensors = [TensorAttributes().set_uid(uid) for uid in range(1000)]

    def fresh(port):
        return [tensors[next(uids)] for _ in range(11)] if port.variadic else tensors[next(uids)]

    ports = {key: fresh(port) for key, port in (op.inputs | op.outputs).items()}
    required = {key: ports[key] for key, port in (op.inputs | op.outputs).items() if not port.optional}
    required |= {key: samples(attr)[1] for key, attr in op.attrs.items() if attr.required}
    changes = [*ports.items(), *((key, value) for key, attr in op.attrs.items() for value in samples(attr))]
    for key, value in changes:
        given = required | {key: value}
        outputs = {port: given.pop(port) for port in op.outputs if port in given}
        node, model = GraphModel().add(op, given, outputs, "node", DataType.FLOAT), GraphModel()
        record = flatbuffer.decode("Node", flatbuffer.encode("Node", nodes.node_record(node)))
        nodes.add_node(model, record, tensors.__getitem__)
        assert node_contents(model.nodes[0]) == node_contents(node), (key, value)


def test_each_field_of_hipdnns_tables_is_a_port_or_an_option_of_ours():
    for table in types().values():
        if op := OPS.get(table.attributes.get("op")):
            keys = {field.name.removesuffix("_tensor_uid") for field in table.fields}
            assert keys <= {*op.inputs, *op.outputs, *op.attrs}, table.name
    assert {t.attributes["op"] for t in types().values() if "op" in t.attributes} <= OPS.keys()


@pytest.mark.parametrize(
    ("row", "table"),
    [
        ("matmul/odd_sizes", "MatmulAttributes"),
        ("rmsnorm/rows", "RMSNormAttributes"),
        ("sdpa/window", "SdpaAttributes"),
    ],
)
def test_hipdnns_own_table_is_used_where_it_holds_the_node(row, table):
    record = flatbuffer.decode("Graph", write_graph(CASES[row].on(DataType.HALF, "packed").lowered()))
    assert [node["attributes_type"] for node in record["nodes"]] == [table]


@pytest.mark.parametrize("write", FORMS)
@pytest.mark.parametrize(
    "value",
    [
        *(0.1, -0.0, -np.inf, np.nan, True, -(2**31), 2**63 - 1),
        *(np.float64(0.1), np.float16(0.1), ml_dtypes.bfloat16(0.1), np.uint8(200), np.int8(-3)),
        *(ml_dtypes.float8_e5m2(-1.5), ml_dtypes.float4_e2m1fn(1.5), ml_dtypes.int4(-2)),
    ],
    ids=repr,
)
def test_a_constant_keeps_its_type_and_bits(write, value):
    graph = new_graph()
    graph.pointwise(graph.tensor(value), pointwise("IDENTITY"))
    assert contents(read_graph(write(lowered(graph)))) == contents(lowered(graph))


@pytest.mark.parametrize("write", FORMS)
def test_names_and_what_hipdnn_has_no_field_for_survive(write):
    graph, x, y = relu_graph()
    graph.set_name('"\\\n\0<b>\U0001f600\udc80').set_preferred_engine_id_ext(0).set_override_shape_enabled(True)
    graph.set_compute_data_type(DataType.FAST_FLOAT_FOR_FP8)
    offsets = tensor("it's", [3, 1, 1, 1], DataType.INT32, uid=-(2**63)).set_alignment(4)
    x.set_uid(0).set_ragged_offset(offsets).set_ragged_offset_multiplier(3)
    y.set_reordering_type(dnn.TensorReordering.F16x16).keeps_bytes = True
    assert contents(read_graph(write(lowered(graph)))) == contents(lowered(graph))


@pytest.mark.parametrize("is_ragged", [False, True])
def test_a_ragged_offset_is_a_link_and_is_not_among_the_tensors(is_ragged):
    graph, x, _ = relu_graph(dims=(1, 3, 4, 4))
    x.set_ragged_offset(tensor("offsets", [2, 1, 1, 1], DataType.INT64, uid=1399) if is_ragged else None)
    with plugin_handle("knob_recorder.py") as handle:
        ok(graph.build_operation_graph(handle))
    record = flatbuffer.decode("Graph", graph.to_binary()[0])
    for tensors in (record["tensors"], json.loads(graph.to_json()[0])["tensors"]):
        links = {each["uid"]: each.get("ragged_offset_tensor_uid") for each in tensors}
        assert links == {1: 1399 if is_ragged else None, 2: None}
    assert record["min_required_engine_api_version"] == {"major": 1, "minor": 3 * is_ragged, "patch": 0}
    ok((loaded := Graph()).from_binary(graph.to_binary()[0]))
    assert (1399 in loaded.get_tensors_by_uid()) == is_ragged


@pytest.mark.slow
@pytest.mark.parametrize("write", FORMS)
def test_ten_thousand_nodes_survive(write):
    graph, x = new_graph(), tensor("x", [4])
    for _ in range(10_000):
        x = graph.pointwise(x, pointwise("NEG"))
    assert contents(read_graph(write(lowered(graph)))) == contents(lowered(graph))
