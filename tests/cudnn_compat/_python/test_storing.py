import json

import pytest

import cudnn_compat as cudnn
from tests.cudnn_compat.face_graphs import built_linear, linear

pytestmark = pytest.mark.usefixtures("on_cpu")


@pytest.mark.parametrize(
    "load",
    [
        lambda graph, data: graph.deserialize(data),
        lambda graph, data: graph.deserialize(bytes(data), True),
        lambda graph, data: graph.deserialize(pyobj=bytearray(data), run_warmup=False),
        lambda graph, data: graph.deserialize(None, data),
        lambda graph, data: graph.deserialize(cudnn.create_handle(), data, enforce_precompiled=True),
    ],
)
def test_a_stored_graph_replaces_another_and_runs_with_the_first_ones_tensors(load):
    made, graph = built_linear(), built_linear(rows=9).graph
    load(graph, made.graph.serialize())
    made.check(lambda pack: graph.execute({made.a: pack[1], made.b: pack[2], made.y: pack[3]}))
    assert graph.find_tensor("a").dim == [1, 4, 8]
    assert graph.get_execution_plan_count() == 1


def test_a_graph_stored_without_a_plan_is_built_unless_that_is_forbidden():
    made, graph = linear(), cudnn.pygraph()
    with pytest.raises(cudnn.cudnnGraphNotSupportedError, match="no compiled plan"):
        graph.deserialize(made.graph.serialize(), enforce_precompiled=True)
    graph.deserialize(made.graph.serialize())
    made.check(graph.execute)


@pytest.mark.parametrize("data", [b"", b"junk" * 9, "{", [300], 1.5])
def test_bad_data_leaves_the_graph_as_it_was(data):
    made = built_linear()
    with pytest.raises((RuntimeError, TypeError, cudnn.cudnnGraphNotSupportedError)):
        made.graph.deserialize(data)
    made.check(made.graph.execute)


def test_a_plan_is_compiled_for_a_described_gpu_and_does_not_run_here():
    described = cudnn.create_device_properties(cudnn.create_device_properties("gfx942").serialize())
    made = built_linear(device_property=described)
    data = made.graph.serialize(as_bytes=True)
    cudnn.pygraph(device_property=described).deserialize(data, enforce_precompiled=True)
    with pytest.raises(RuntimeError, match=r"built for GPU \(gfx942\), but the handle is on the CPU"):
        made.check(made.graph.execute)
    here = cudnn.pygraph()
    here.deserialize(data)
    made.check(here.execute)


def test_sm_count_is_the_size_of_the_device_that_plans_see():
    graph = linear(device_property=cudnn.create_device_properties("gfx942"), sm_count=38, sm_version=90).graph
    graph.build_operation_graph()
    assert (graph._program.device.target.compute_units, graph._program.device.target.dies) == (38, 1)


def test_device_zero_is_where_graphs_run():
    text = cudnn.create_device_properties(0).serialize()
    assert json.loads(text) == {"kind": "cpu"}
    made = built_linear(device_property=cudnn.create_device_properties(text))
    made.check(made.graph.execute)


@pytest.mark.parametrize("text", ["{", '{"kind": "gpu"}', '{"deviceVer": 900}', "mi300"])
def test_a_bad_description_of_a_device_is_refused(text):
    with pytest.raises((ValueError, cudnn.cudnnGraphNotSupportedError), match=r"not from device_prop|not a GPU target"):
        cudnn.create_device_properties(text)
