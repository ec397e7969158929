import json

import pytest

from hipdnn_core import DataType, GraphError, read_graph, write_graph_json
from hipdnn_core.testing.cases import CASES


def described(uid, dims, strides):
    return {"uid": uid, "name": "", "data_type": "float", "dims": dims, "strides": strides, "virtual": False}


def by_hand():
    """A reduction as hipDNN's writer gives it."""
    node = {"name": "n", "type": "ReductionAttributes", "compute_data_type": "float", "mode": "max"}
    return {
        "name": "größte",
        **dict.fromkeys(("io_data_type", "intermediate_data_type", "compute_data_type"), "float"),
        "tensors": [described(0, [2, 3], [3, 1]), described(5, [2, 1], [1, 1])],
        "nodes": [node | {"in_tensor_uid": 0, "out_tensor_uid": 5, "is_deterministic": False}],
    }


def test_we_write_what_hipdnn_writes():
    written = json.loads(write_graph_json(read_graph(json.dumps(by_hand()))))
    assert written["nodes"] == by_hand()["nodes"]
    assert all(ours.items() >= theirs.items() for ours, theirs in zip(written["tensors"], by_hand()["tensors"]))


@pytest.mark.parametrize(
    ("row", "path", "value"),
    [
        ("pointwise/index_and_scalar", ("inputs", "operation"), "mul"),
        ("pointwise/index_and_scalar", ("inputs", "in_2_tensor_uid"), None),
        ("rmsnorm/rows", ("forward_phase",), "TRAINING"),
        ("layernorm/rows", ("forward_phase",), 2),
        ("sdpa/window", ("attributes", "implementation"), "AUTO"),
        ("sdpa_backward/window", ("parameters", "alibi_mask"), False),
        ("sdpa_backward/window", ("outputs", "dbias_tensor_uid"), None),
    ],
)
def test_each_table_has_hipdnns_groups_and_spellings(row, path, value):
    found = json.loads(write_graph_json(CASES[row].on(DataType.HALF, "packed").lowered()))["nodes"][0]
    for key in path:
        found = found[key]
    assert found == value


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_byte_order_mark_and_line_ends_change_nothing(encoding, newline):
    text = f" {json.dumps(by_hand(), indent=2, ensure_ascii=False)}\n".replace("\n", newline)
    for data in (text.encode(encoding), "\ufeff" + text):
        graph = read_graph(data)
        assert (graph.name, graph.key()) == ("größte", read_graph(json.dumps(by_hand())).key())


def test_attention_with_cumulative_lengths_may_be_stamped_1_6():
    graph = json.loads(write_graph_json(CASES["sdpa/window"].on(DataType.HALF, "packed").lowered()))
    graph["min_required_engine_api_version"]["minor"] = 6
    with pytest.raises(GraphError, match=r"needs engine API 1\.6\.0"):
        read_graph(json.dumps(graph))
    batch = graph["tensors"][0]["dims"][0]
    graph["tensors"].append(described(99, [batch + 1, 1, 1, 1], [1] * 4) | {"data_type": "int32"})
    graph["nodes"][0]["inputs"] |= {"cu_seq_len_q_tensor_uid": 99, "cu_seq_len_kv_tensor_uid": 99}
    assert read_graph(json.dumps(graph)).nodes[0]["cu_seq_len_q"].uid == 99


def test_the_forms_of_hipdnns_older_files_are_read():
    graph = by_hand()
    graph["compute_type"] = graph.pop("compute_data_type")
    graph["tensors"][0] |= {"data_type": "float16", "dims": [2.0, 3.0]}
    ports = {"inputs": {"in_tensor_uid": 0}, "outputs": {"out_tensor_uid": 5}}
    graph["nodes"] = [{"type": "ReductionAttributes", "attributes": {"mode": "ADD"}, "comment": 1, **ports}]
    (node,) = read_graph(json.dumps(graph)).nodes
    assert (node.attr("mode").name, node.compute_type.name, node["in"].dtype.name) == ("ADD", "FLOAT", "HALF")


@pytest.mark.parametrize(
    ("where", "key", "value", "words"),
    [
        ("graph", "nodes", None, "has no 'nodes'"),
        ("graph", "nodes", [], "has 0 nodes"),
        ("graph", "tensors", {}, "tensors is an object, but must be a list"),
        ("graph", "id", "nope", "a UUID"),
        ("graph", "min_required_engine_api_version", {"major": 1, "minor": 5, "patch": 0}, "needs engine API 1.5.0"),
        ("tensors", "data_type", "flaot", r'tensors\[0\].data_type is "flaot", but must be one of unset, float'),
        ("tensors", "dims", [2, "3"], r"an element of tensors\[0\].dims"),
        ("tensors", "dims", [2, 3.5], "3.5"),
        ("tensors", "dims", [2] * 17, "rank 17; the limit is 16"),
        ("tensors", "uid", 2**63, "type long"),
        ("tensors", "uid", 5, "Duplicate"),
        ("tensors", "virtual", "false", "type bool"),
        ("tensors", "value", 1.0, "value_type"),
        ("tensors", "ragged_offset_tensor_uid", 9, "could be int32 or int64"),
        ("nodes", "in_tensor_uid", 9, "uid 9"),
        ("nodes", "out_tensor_uid", None, "has no 'out_tensor_uid'"),
        ("nodes", "extra_tensor_uid", 0, "extra_tensor_uid"),
        ("nodes", "type", "Reduction", r"nodes\[0\].type"),
    ],
)
def test_a_fault_is_named_with_its_place(where, key, value, words):
    graph = by_hand()
    (graph if where == "graph" else graph[where][0])[key] = value
    with pytest.raises(GraphError, match=words):
        read_graph(json.dumps(graph))


@pytest.mark.parametrize(
    ("op_id", "data", "words"),
    [
        ("theirs.fused", {}, "belongs to another plugin"),
        ("cudnn_compat.later_op", {}, "'later_op', which this release does not have"),
        ("cudnn_compat.reduction", {"version": 2}, "format 2"),
        ("cudnn_compat.reduction", {"version": 1}, "damaged"),
        ("cudnn_compat.reduction", {"version": 1, "inputs": [], "outputs": [], "options": {"later": 1}}, "'later'"),
    ],
)
def test_a_custom_op_that_we_cannot_read_says_why(op_id, data, words):
    node = {"type": "CustomOpAttributes", "custom_op_id": op_id, "data": list(json.dumps(data).encode())}
    with pytest.raises(GraphError, match=words):
        read_graph(json.dumps(by_hand() | {"nodes": [node]}))
