"""FlatBuffers' own compiler reads our bytes by our schemas, and we read the bytes that it writes."""

import json
import subprocess

import pytest

from hipdnn_core import EngineConfig, Handle, Program, find_device, read_graph, write_graph
from hipdnn_core.testing.cases import CASES
from hipdnn_core.wire import flatbuffer
from hipdnn_core.wire.schema import SCHEMA_FOLDER

pytestmark = pytest.mark.slow


def through_flatc(schema, buffers, folder):
    """For each buffer, flatc's JSON of it and the buffer that flatc makes of that."""
    names, schema = [str(number) for number in range(len(buffers))], SCHEMA_FOLDER / f"{schema}.fbs"
    for name, data in zip(names, buffers):
        (folder / f"{name}.bin").write_bytes(data)
    to_json = ["--json", "--strict-json", "--raw-binary", schema, "--", *(f"{name}.bin" for name in names)]
    for arguments in (to_json, ["--binary", "-o", "again", schema, *(f"{name}.json" for name in names)]):
        subprocess.run(["flatc", "--no-warnings", *arguments], cwd=folder, check=True)
    return [((folder / f"{name}.json").read_text(), (folder / "again" / f"{name}.bin").read_bytes()) for name in names]


def test_graphs(tmp_path):
    graphs = [case.on(case.types[0], case.layouts[-1]).lowered() for case in CASES.values()]
    for graph, (text, again) in zip(graphs, through_flatc("graph", [*map(write_graph, graphs)], tmp_path)):
        decoded = json.loads(text.replace("-inf", "null"))
        for each in decoded["tensors"]:
            ours = graph.tensors[each.get("uid", 0)]
            assert (each["dims"], each["strides"], each["data_type"]) == (
                [*ours.dims],
                [*ours.strides],
                ours.dtype.name,
            )
        assert [node["name"] for node in decoded["nodes"]][: len(graph.nodes)] == [node.name for node in graph.nodes]
        assert rounded(read_graph(again)) == rounded(graph)


def rounded(graph):
    """flatc prints floats with 6 decimals."""
    for node in graph.nodes:
        node.options = {key: round(value, 5) if type(value) is float else value for key, value in node.options.items()}
    for tensor in graph.tensors.values():
        tensor.value = None if tensor.value is None else round(float(tensor.value), 5)
    return graph.key()


def test_engine_configs(tmp_path):
    config = EngineConfig(-7, {"int": 2**40, "float": 0.75, "string": "fast", "zero": 0})
    ((text, again),) = through_flatc("engine_config", [config.to_bytes()], tmp_path)
    assert json.loads(text)["knobs"][1] == {"knob_id": "float", "value_type": "FloatValue", "value": {"value": 0.75}}
    assert EngineConfig.from_bytes(again) == config


def test_a_graph_with_its_plan(tmp_path):
    program, handle, case = Program(), Handle(find_device("cpu")), CASES["matmul/odd_sizes"]
    program.deserialize(write_graph(case.on(case.types[0], "packed").lowered()), handle)
    data = program.serialize()
    ((text, again),) = through_flatc("graph_and_plan", [data], tmp_path)
    assert all(data.index(bytes(blob)) % 8 == 0 for blob in json.loads(text).values())
    program.deserialize(again, handle, stored_plan_only=True)
    ((text, again),) = through_flatc("execution_plan", [bytes(json.loads(text)["plan_blob"])], tmp_path)
    envelope = json.loads(text)
    assert (envelope["version"], envelope["tensor_uids"], envelope["tensor_alignments"]) == (2, [1, 2, 3], [16] * 3)
    assert envelope["engine_id"] == program.executable().engine.id
    body = bytes(envelope["plugin_payload"])[40:]
    ((text, again),) = through_flatc("stored_plan", [body], tmp_path)
    assert json.loads(text)["device"] == "cpu"
    assert flatbuffer.decode("StoredPlan", again) == flatbuffer.decode("StoredPlan", body)
