import json

import pytest

import cudnn_compat as cudnn
from hipdnn_core import GraphError, read_graph
from hipdnn_core.wire import files, flatbuffer, json_form
from tests.cudnn_compat.face_graphs import built_linear
from tests.native_graphs import new_graph, ok, pointwise, refused, tensor

LOGGED = {
    "context": {"compute_data_type": "FLOAT", "io_data_type": "HALF", "name": "relu"},
    "cudnn_frontend_version": 12300,
    "json_version": "1.0",
    "nodes": [{"tag": "POINTWISE", "mode": "RELU_FWD", "inputs": {"IN_0": 1}, "outputs": {"OUT_0": 2}}],
    "tensors": {"1": {"dim": [4], "stride": [1], "uid": 1}, "2": {"dim": [4], "stride": [1], "uid": 2}},
}


@pytest.mark.parametrize(
    "data",
    [
        json.dumps(LOGGED).encode(),
        json.dumps(LOGGED, indent=4).encode("utf-16"),
        b"[cudnn_frontend] INFO: Validating PointwiseNode relu...\n" + json.dumps(LOGGED["nodes"]).encode(),
        b"{i\x12cudnn_backend_dataSi\x02{}}",
    ],
    ids=["json", "utf-16", "log", "serialized"],
)
def test_nvidias_formats_are_named(on_cpu, data):
    with pytest.raises(ValueError, match=r"NVIDIA's cuDNN frontend.*HIPDNN_LOG_GRAPH_DIR"):
        cudnn.pygraph().deserialize(data)


def relus(count):
    graph = new_graph()
    for place in range(count):
        graph.pointwise(tensor(f"x{place}", (1, 1, 2, 2)), pointwise("RELU_FWD")).set_output(True)
    return graph


@pytest.mark.parametrize("method", ["to_binary", "to_json"])
@pytest.mark.parametrize("limit", ["values", "bytes"])
def test_what_could_not_be_loaded_is_not_stored(monkeypatch, method, limit):
    """With the limits divided by 500, so a few hundred nodes reach them."""
    monkeypatch.setattr(files, "_SURELY_READABLE", files._SURELY_READABLE // 500)
    if limit == "values":
        monkeypatch.setattr(flatbuffer, "MAX_VALUES", flatbuffer.MAX_VALUES // 500)
        monkeypatch.setattr(json_form, "MAX_VALUES", json_form.MAX_VALUES // 500)
    else:
        monkeypatch.setattr(files, "MAX_GRAPH_BYTES", 50_000)
    data, error = getattr(relus(20), method)()
    ok(error)
    assert len(read_graph(data).nodes) == 20
    refused(getattr(relus(400), method)()[1], "INVALID_VALUE", "too large to store")


@pytest.mark.slow
def test_the_most_nodes_load_or_are_not_stored():
    data, error = relus(100_000).to_binary()
    assert "too large to store" in error.err_msg or len(read_graph(data).nodes) == 100_000


def test_a_plan_that_is_too_large_is_not_stored(on_cpu, monkeypatch):
    graph = built_linear().graph
    monkeypatch.setattr(files, "_MAX_BYTES", len(graph.serialize()) - 1)
    with pytest.raises(ValueError, match="too large to store"):
        graph.serialize()


def test_a_file_without_an_end_is_refused(monkeypatch):
    monkeypatch.setattr(files, "_MAX_BYTES", 1000)
    with pytest.raises(GraphError, match="larger than 1000 bytes"):
        files.read_graph_file("/dev/zero")
