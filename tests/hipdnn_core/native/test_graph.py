import copy
import pickle

import numpy as np
import pytest

import hipdnn_core as dnn
from hipdnn_core import BuildPlanPolicy, Error, ErrorCode, Graph, Out, engine_id_of
from tests.native_graphs import filled, new_graph, ok, plugin_handle, pointwise, refused, relu_graph, tensor


@pytest.fixture
def handle():
    with dnn.create_handle(device="cpu") as handle:
        yield handle


@pytest.fixture
def three_plans(monkeypatch):
    """A graph whose unbuilt plans need 512, 64 and 0 bytes; a pack; and the plugin that offers them."""
    with plugin_handle("faulty.py") as handle:
        plugin = handle.catalog.plugins[0].module
        monkeypatch.setattr(plugin, "fault", None)
        graph, x, y = relu_graph(dims=[4])
        ok(graph.build_operation_graph(handle))
        ok(graph.create_execution_plans())
        yield handle, graph, dict(zip((x, y), np.zeros((2, 4), np.float32))), plugin


def test_an_error_compares_by_code_and_raises_in_one_call():
    error = Error(ErrorCode.INVALID_VALUE, "why")
    assert error == ErrorCode.INVALID_VALUE == Error(ErrorCode.INVALID_VALUE, "other") != Error() == ErrorCode.OK
    assert (error.is_bad(), error.is_good(), error.get_message()) == (True, False, "why")
    Error().raise_if_bad()
    with pytest.raises(dnn.GraphError, match="why") as raised:
        error.raise_if_bad()
    assert raised.value.code == error.get_code()


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, pickle.dumps])
def test_a_graph_cannot_be_copied(duplicate):
    with pytest.raises(TypeError, match="cannot be copied"):
        duplicate(Graph())


def test_the_steps_in_order_compute_and_out_of_order_say_what_is_missing(handle):
    graph, x, y = relu_graph(dims=[4])
    pack, size = {x: np.array([-1, 2, -3, 4], np.float32), 2: np.full(4, np.nan, np.float32), 99: 0}, Out(-1)
    refused(graph.get_ranked_engine_ids([]), "INVALID_VALUE", "build_operation_graph")
    refused(graph.create_execution_plan_ext(0), "INVALID_VALUE", "build_operation_graph")
    refused(graph.build_operation_graph(None), "INVALID_VALUE", "handle")
    ok(graph.build_operation_graph(handle))
    refused(graph.check_support(), "HIPDNN_BACKEND_ERROR")
    refused(graph.build_plans(), "INVALID_VALUE", "create_execution_plans")
    refused(graph.get_workspace_size(size), "INVALID_VALUE", "no compiled execution plan")
    ok(graph.create_execution_plans([dnn.HeuristicMode.FALLBACK]))
    ok(graph.check_support())
    refused(graph.execute(handle, pack, None), "INVALID_VALUE", "no compiled execution plan")
    ok(graph.build_plans())
    refused(graph.execute(handle, {tensor("stray", [1]): 0, **pack}), "INVALID_VALUE", "stray", "no uid")
    ok(graph.execute(handle, pack, None))
    assert (pack[y.get_uid()].tolist(), size.value) == ([0, 2, 0, 4], -1)
    assert filled(graph.get_plan_name, into=Out) == "REFERENCE_ENGINE"
    handle.destroy()
    refused(graph.execute(handle, pack, None), "HANDLE_ERROR", "destroyed")


def test_an_empty_graph_validates_but_does_not_build(handle):
    ok(Graph().validate())
    refused(Graph().build(handle), "INVALID_VALUE", "no operations")
    refused(Graph().to_binary()[1], "INVALID_VALUE", "no operations")


def test_uids_are_given_at_lowering_from_zero_and_nodes_are_visited(handle):
    graph, x = new_graph(), tensor("x", [4], uid=1)
    attributes = pointwise("NEG")
    y = graph.pointwise(graph.pointwise(x, attributes), attributes.set_mode(dnn.PointwiseMode.ABS))
    ok(graph.validate())
    assert (list(graph.get_tensors_by_uid()), y.get_dim(), y.get_is_virtual()) == ([1], [4], True)
    ok(graph.build_operation_graph(handle))
    assert graph.get_tensors_by_uid()[2] is y is graph.get_tensors_by_name()["Pointwise_1::OUT_0"]
    graph.visit((nodes := []).append)
    ports = [(n.get_node_input_tensor_attributes(), n.get_node_output_tensor_attributes()) for n in nodes]
    assert [[t.uid for side in sides for t in side] for sides in ports] == [[], [1, 0], [0, 2]]
    assert [node.attr("operation").name for node in nodes[1:]] == ["NEG", "ABS"]


def test_a_failed_build_or_load_leaves_the_plan_that_was_there(handle):
    graph, x, y = relu_graph(dims=[4])
    ok(graph.build(handle))
    x.set_ragged_offset(tensor("offsets", [5], dnn.DataType.INT32))
    refused(graph.is_supported_ext(handle), "GRAPH_NOT_SUPPORTED", "ragged")
    refused(graph.build(handle), "GRAPH_NOT_SUPPORTED", "ragged")
    refused(graph.from_binary(handle, b"junk"), "INVALID_VALUE")
    ok(graph.execute(handle, {x: np.ones(4, np.float32), y: (result := np.zeros(4, np.float32))}))
    assert result.tolist() == [1] * 4


def test_overrides_give_other_shapes(handle):
    graph, x, y = relu_graph(dims=[8])
    ok(graph.set_override_shape_enabled(True).build(handle))
    pack = {x: np.ones(3, np.float32), y: np.zeros(3, np.float32)}
    refused(graph.execute(handle, pack), "HIPDNN_BACKEND_ERROR", "12 bytes")
    ok(graph.execute(handle, pack, None, [1, 2], [[3], [3]], [[1], [1]]))
    assert pack[y].tolist() == [1] * 3


def test_plans_are_built_and_run_by_index(three_plans):
    handle, graph, pack, plugin = three_plans
    assert [graph.get_workspace_size_plan_at_index(index) for index in range(4)] == [-1] * 4
    refused(graph.build_plan_at_index(3), "INVALID_VALUE", "index is invalid", "out of bounds")
    ok(graph.build_plan_at_index(1))
    assert (filled(graph.get_workspace_size, into=Out), graph.get_workspace_size_plan_at_index(1)) == (64, 64)
    ok(graph.execute(handle, pack, np.empty(64, np.uint8)))
    ok(graph.execute_plan_at_index(handle, pack, None, 2))
    assert plugin.ran[-2:] == [1, 2]


def test_filters_bar_plans_until_the_plans_are_listed_again(three_plans):
    _, graph, _, _ = three_plans
    ok(graph.deselect_workspace_greater_than(0).deselect_workspace_greater_than(100).build_plans())
    assert filled(graph.get_workspace_size, into=Out) == 64
    refused(graph.build_plan_at_index(0), "INVALID_VALUE", "over the limit")
    for engine in ("FAULTY", engine_id_of("FAULTY")):
        refused(graph.deselect_engines([engine]).build_plans(), "INVALID_VALUE", "deselected")
        ok(graph.create_execution_plans())
        assert filled(graph.get_workspace_size, into=Out) == 512


def test_autotune_makes_the_fastest_plan_the_first_and_active_one(three_plans):
    handle, graph, pack, plugin = three_plans
    plugin.fault, results = "slow", []
    workspace = np.empty(graph.get_autotune_workspace_size(), np.uint8)
    ok(graph.autotune(handle, pack, workspace, dnn.AutotuneConfig(0, 3), results))
    assert (workspace.size, results[0].knob_settings) == (512, [("variant", 1)])
    assert [result.rank for result in results] == [0, 1, 2]
    ok(graph.execute(handle, pack, workspace))
    assert (plugin.ran[-1], graph.get_workspace_size_plan_at_index(0)) == (1, 64)


def test_autotune_reports_what_it_could_not_time(three_plans):
    handle, graph, pack, _ = three_plans
    results = []
    ok(graph.build_plans(BuildPlanPolicy.ALL))
    ok(graph.add_engine(engine_id_of("FAULTY"), [("variant", 2)]))
    ok(graph.autotune(handle, pack, np.empty(64, np.uint8), results=results))
    assert [(result.rank, result.succeeded) for result in results] == [(0, True), (1, True), (-1, False), (-1, False)]
    assert ["needs 512" in results[2].error_message, "not built" in results[3].error_message] == [True, True]
    refused(graph.autotune(handle, {}, None), "HIPDNN_BACKEND_ERROR", "no buffer")
    refused(graph.autotune(handle, pack, None, dnn.AutotuneConfig(engine_id_filter=[7])), "HIPDNN_BACKEND_ERROR")
    refused(graph.autotune(handle, pack, None, dnn.AutotuneConfig(timed_iterations=0)), "INVALID_VALUE")
