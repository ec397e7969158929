import json
import struct
import subprocess
import sys
from pathlib import Path

import flatbuffers
import pytest

from hipdnn_core import GraphError, read_graph
from hipdnn_core.wire import files, flatbuffer, graphs, json_form
from tests.native_graphs import relu_graph


def test_seeded_fuzzing_finds_only_clear_errors():
    command = [sys.executable, "-m", "tests.fuzz_readers", "4000"]
    run = subprocess.run(command, cwd=Path(__file__).parents[3], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    outcomes = json.loads(run.stdout)["outcomes"]
    assert all(outcomes[f"{form} {end}"] > 50 for form in ("binary", "values") for end in ("read", "refused"))


def test_every_truncation_is_refused():
    graph = relu_graph()[0]
    for data in (graph.to_binary()[0], graph.to_json()[0].encode()):
        for length in range(len(data)):
            with pytest.raises(GraphError):
                read_graph(data[:length])


@pytest.mark.parametrize(
    "data", [None, 7, [256], "\udc80", b"\x89PNG\r\n\x1a\n", b"[" * 100_000, b"9" * 5000, b"[]"], ids=range(8)
)
def test_what_is_no_graph_file_is_refused(data):
    with pytest.raises(GraphError, match="graph"):
        read_graph(data)


def test_shared_offsets_cannot_stand_for_gigabytes():
    builder = flatbuffers.Builder()
    name = builder.CreateString("x" * 100_000)
    builder.StartObject(2)
    builder.PrependUOffsetTRelativeSlot(1, name, 0)
    described = builder.EndObject()
    builder.StartVector(4, 20_000, 4)
    for _ in range(20_000):
        builder.PrependUOffsetTRelative(described)
    tensors = builder.EndVector()
    builder.StartObject(5)
    builder.PrependUOffsetTRelativeSlot(4, tensors, 0)
    builder.Finish(builder.EndObject())
    with pytest.raises(GraphError, match="4 times its size"):
        read_graph(bytes(builder.Output()))


def test_a_field_of_an_op_from_a_later_hipdnn_is_not_passed_over():
    vtable = struct.pack("<6H", 12, 8, 0, 0, 0, 4)
    with pytest.raises(GraphError, match="has 4 fields, but this release knows 3"):
        flatbuffer.decode("MatmulAttributes", struct.pack("<I", 16) + vtable + struct.pack("<ii", 12, 1))


@pytest.mark.parametrize(
    ("module", "limit", "value", "words"),
    [
        (files, "MAX_GRAPH_BYTES", 100, "the limit is 100"),
        (json_form, "MAX_VALUES", 10, "more than 10 values"),
        (flatbuffer, "MAX_VALUES", 10, "more than 10 values"),
        (graphs, "MAX_NODES", 0, "from 1 to 0"),
    ],
)
def test_each_limit_is_enforced(monkeypatch, module, limit, value, words):
    graph = relu_graph()[0]
    data = graph.to_json()[0] if module is json_form else graph.to_binary()[0]
    monkeypatch.setattr(module, limit, value)
    with pytest.raises(GraphError, match=words):
        read_graph(data)
