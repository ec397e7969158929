import copy
import json
import subprocess
import sys

import numpy as np
import pytest

import cudnn_compat
import hipdnn_core
from cudnn_compat import cudnn_frontend as fe
from tests.native_graphs import filled, new_graph, ok, plugin_handle, pointwise, refused, relu_graph, tensor

Graph, NO_PLAN = fe.graph.Graph, "no compiled execution plan"
MODES = [fe.HeurMode_t.FALLBACK]


@pytest.fixture
def handle():
    with fe.create_handle(device="cpu") as handle:
        yield handle


@pytest.fixture
def three_plans(monkeypatch):
    """A lowered graph whose plans need 512 (nondeterministic), 64 and 0 bytes."""
    with plugin_handle("faulty.py") as handle:
        monkeypatch.setattr(handle.catalog.plugins[0].module, "fault", None)
        ok((graph := relu_graph(Graph, [4])[0]).build_operation_graph(handle))
        yield graph


def test_importing_the_python_api_does_not_import_this_one():
    script = "import sys, cudnn_compat; assert 'cudnn_compat.cudnn_frontend' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_the_tensor_class_is_the_native_one_and_a_graph_cannot_be_copied():
    assert fe.graph.Tensor_attributes is fe.graph.TensorAttributes is hipdnn_core.TensorAttributes
    with pytest.raises(TypeError, match="copied"):
        copy.copy(Graph())


@pytest.mark.parametrize(
    ("step", "arguments"),
    [
        ("validate", ()),
        ("build_operation_graph", ()),
        ("build_operation_graph", (None,)),
        ("create_execution_plans", (MODES,)),
        ("check_support", ()),
        ("check_support", (None,)),
        ("build_plans", ()),
        ("build_plans", (None,)),
        ("build", (None,)),
        ("build", (None, MODES)),
        ("build", (MODES,)),
    ],
)
def test_an_empty_graph_builds_to_nothing_unless_a_setter_failed(step, arguments):
    graph = Graph()
    ok(getattr(graph, step)(*arguments))
    assert (graph.get_execution_plan_count(), filled(graph.get_engine_count, into=fe.Out)) == (0, 0)
    refused(getattr(graph.set_sm_count(1), step)(*arguments), "INVALID_VALUE", "SM count")


@pytest.mark.parametrize(
    ("step", "arguments"),
    [
        ("build_plan_at_index", (0,)),
        ("build_plan_at_index", (None, 0)),
        ("build_plan_at_index", (5,)),
        ("execute", (None, {}, None)),
        ("execute", (None, {fe.graph.Tensor_attributes(): 0}, None)),
        ("execute", (None, {}, None, [], [], [])),
        ("execute", (None, None, 0, None)),
        ("execute_plan_at_index", (None, {}, None, 0)),
        ("get_knobs_for_engine", (0, [])),
        ("create_execution_plan", (0, {})),
        ("get_plan_name_at_index", (0, fe.Out())),
    ],
)
def test_an_empty_graph_has_no_plan_and_a_setters_error_comes_first(step, arguments):
    ok((graph := Graph()).build(None))
    error = getattr(graph, step)(*arguments)
    refused(error, "INVALID_VALUE", NO_PLAN)
    assert "index is invalid" not in error.get_message()
    refused(getattr(graph.set_sm_count(1), step)(*arguments), "INVALID_VALUE", "SM count")


def test_the_workspace_of_an_empty_graph_is_an_error_until_it_is_built():
    graph, size = Graph(), fe.Out(-1)
    refused(graph.get_workspace_size(size), "INVALID_VALUE", NO_PLAN)
    assert (size.value, graph.get_workspace_size()) == (-1, 0)
    ok(graph.build_operation_graph(None))
    ok(graph.get_workspace_size(size))
    assert size.value == graph.get_workspace_size() == 0
    refused(graph.set_sm_count(1).get_workspace_size(size), "INVALID_VALUE", "SM count")


@pytest.mark.parametrize(
    ("setter", "argument", "code", "words"),
    [
        ("set_sm_count", 1, "INVALID_VALUE", "SM count"),
        ("set_sm_version", 90, "INVALID_VALUE", "SM version"),
        ("set_device_properties", None, "INVALID_VALUE", "Device properties"),
        ("deselect_shared_mem_greater_than", 1, "GRAPH_NOT_SUPPORTED", "shared memory"),
        ("select_numeric_notes", [99], "INVALID_VALUE", "99"),
        ("deselect_engines", [3], "INVALID_VALUE", "build_operation_graph"),
    ],
)
def test_the_first_setter_error_stays_until_a_graph_is_loaded(handle, setter, argument, code, words):
    graph = relu_graph(Graph)[0]
    data = filled(graph.serialize, into=bytearray)
    assert getattr(graph, setter)(argument).set_sm_count(2).set_name("still chains").get_name() == "still chains"
    assert graph.deserialize(b"junk").is_bad()
    for error in (graph.validate(), graph.build(handle, MODES), graph.serialize([])):
        refused(error, code, words)
    ok(graph.deserialize(data))
    ok(graph.validate())


def test_harmless_setters_record_nothing():
    graph = Graph().set_dynamic_shape_enabled(True).set_kernel_cache(None).set_kernel_cache(fe.KernelCache())
    ok(graph.deselect_shared_mem_greater_than(0).select_numeric_notes([fe.NumericalNote_t.NOT_SET]).validate())


def test_owned_tensors_are_checked_though_no_node_uses_them():
    graph = Graph()
    owned = graph.tensor(fe.graph.Tensor_attributes().set_dim([1]).set_data_type(fe.DataType_t.FLOAT).set_uid(1))
    refused(graph.validate(), "INVALID_VALUE", "stride")
    refused(graph.build_operation_graph(), "INVALID_VALUE", "stride")
    owned.set_stride([1])
    ok(graph.validate())
    graph.tensor_like(owned).set_uid(1)
    refused(graph.validate(), "INVALID_VALUE", "Duplicate tensor UIDs")


def test_scalars_of_the_six_types():
    graph, values = Graph(), (1.0, fe.graph.half(1), fe.graph.nv_bfloat16(1), np.int32(1), np.int64(1), np.float64(1))
    scalars = [graph.tensor(value, fe.graph.ScalarType.RUNTIME_PARAM) for value in values]
    ok(graph.validate())
    assert [s.get_data_type().name for s in scalars] == ["FLOAT", "HALF", "BFLOAT16", "INT32", "INT64", "DOUBLE"]
    assert all(scalar.get_pass_by_value() == 1 for scalar in scalars)


def test_a_query_by_uid_fills_in_a_copy():
    graph, found = relu_graph(Graph)[0], fe.graph.Tensor_attributes()
    like = graph.tensor_like(graph.tensor(tensor("first", [2, 3], uid=7)), "copy")
    assert not like.has_uid()
    like.set_uid(8)
    ok(graph.query_tensor_attributes_of_uid(8, found))
    assert (found.get_uid(), found.get_name(), found.get_dim(), found.get_stride()) == (8, "copy", [2, 3], [3, 1])
    assert found.set_name("changed") and like.get_name() == "copy"
    ok(graph.query_tensor_attributes_of_uid(2, found))
    refused(graph.query_tensor_attributes_of_uid(999, found), "INVALID_VALUE", "999")
    assert found.get_name() == "y"


def test_an_empty_graph_does_not_serialize_and_junk_has_its_own_error():
    graph, data = Graph(), bytearray()
    for _ in range(2):
        message = graph.serialize(data).get_message()
        assert (message, data) == ("Serializing a graph without a compiled operation graph is unsupported", b"")
        ok(graph.build(None))
    for error in (graph.deserialize(data), graph.deserialize(None, data), graph.deserialize([1, 2, 3, 4])):
        assert error.is_bad() and "without a compiled operation graph" not in error.get_message()


@pytest.mark.parametrize("with_plan", [False, True])
def test_loading_gives_one_plan_with_a_handle_and_none_without(handle, with_plan):
    graph = relu_graph(Graph, [2])[0]
    ok(graph.build(handle, MODES) if with_plan else graph.validate())
    data, loaded, y = filled(graph.serialize), Graph(), np.zeros(2, np.float32)
    ok(loaded.deserialize(handle, data))
    assert loaded.get_execution_plan_count() == 1
    ok(loaded.execute(handle, {1: np.float32([-1, 3]), 2: y}, None))
    assert y.tolist() == [0, 3]
    ok(loaded.deserialize(None, data))
    assert loaded.get_execution_plan_count() == 0


@pytest.mark.parametrize(("given", "stored"), [(fe.DataType_t.NOT_SET, "half"), (fe.DataType_t.FLOAT, "float")])
def test_the_mma_core_mode_of_attention_defaults_to_half(handle, given, stored):
    graph, q = new_graph(Graph), tensor("q", [1, 1, 4, 8])
    graph.sdpa(q, q, q, fe.graph.SDPA_attributes()._set_mma_core_mode(given))[0].set_output(True)
    assert graph.print() == "{}"
    ok(graph.build_operation_graph(handle))
    assert json.loads(graph.print())["nodes"][0]["attributes"]["mma_core_mode"] == stored


def test_the_four_forms_of_execute(handle):
    graph, x = new_graph(Graph), tensor("x", [4], uid=9)
    y = graph.pointwise(x, graph.tensor(2.0, fe.graph.ScalarType.RUNTIME_PARAM), pointwise("MUL"))
    y.set_output(True).set_uid(4)
    refused(graph.build(MODES), "INVALID_VALUE", "handle")
    ok(graph.build(handle, MODES, fe.BuildPlanPolicy_t.ALL, True))
    assert graph.get_variant_pack_uids_sorted() == [4, 9]
    source, out = np.float32([1, 2, 3, 4]), np.zeros((5, 4), np.float32)
    ok(graph.execute(handle, {x: source, y: out[0]}, None))
    ok(graph.execute(handle, {9: source.ctypes.data, 4: out[1].ctypes.data}, None))
    ok(graph.execute(handle, [out[2], source], 2, None))
    ok(graph.execute(handle, {9: source, 4: out[3]}, None, [9, 4], [[2], [2]], [[2], [1]]))
    ok(graph.execute_plan_at_index(handle, [out[4], source], 2, None, 0, [9, 4], [[1], [1]], [[1], [1]]))
    assert out.tolist() == [[2, 4, 6, 8]] * 3 + [[2, 6, 0, 0], [2, 0, 0, 0]]
    refused(graph.execute(handle, [source], 1, None), "INVALID_VALUE", "[4, 9]")
    refused(graph.populate_cuda_graph(handle, {}, None, 1), "GRAPH_NOT_SUPPORTED", "needs a GPU")


def test_a_handle_of_the_python_api_serves(on_cpu):
    graph, handle = relu_graph(Graph)[0], cudnn_compat.create_handle()
    ok(graph.build(handle, MODES))
    cudnn_compat.destroy_handle(handle)
    refused(graph.build(handle, MODES), "HANDLE_ERROR", "destroyed")


def test_building_a_plan_by_index_lists_the_plans(three_plans):
    refused(three_plans.build_plan_at_index(3), "INVALID_VALUE", "index is invalid")
    ok(three_plans.build_plan_at_index(None, 1))
    assert (filled(three_plans.get_plan_name, into=fe.Out), three_plans.get_workspace_size()) == ("FAULTY_v1", 64)
    assert [three_plans.get_workspace_size_plan_at_index(index) for index in range(4)] == [512, 64, 0, 0]


@pytest.mark.parametrize(
    ("setter", "argument", "workspace"),
    [
        ("deselect_numeric_notes", [fe.NumericalNote_t.NONDETERMINISTIC], 64),
        ("deselect_workspace_greater_than", 10, 0),
        ("deselect_engines", ["v0", "eng0"], 64),
        ("deselect_behavior_notes", [fe.BehaviorNote_t.REQUIRES_BIAS_INT8x32_REORDER], 512),
        ("deselect_engines", [0], None),
        ("select_numeric_notes", [fe.NumericalNote_t.STRICT_NAN_PROP], None),
        ("select_behavior_notes", [fe.BehaviorNote_t.REQUIRES_BIAS_INT8x32_REORDER], None),
    ],
)
def test_a_filter_outlives_the_listing_of_plans(three_plans, setter, argument, workspace):
    ok(getattr(three_plans, setter)(argument).create_execution_plans(MODES))
    assert three_plans.get_execution_plan_count() == 3
    if workspace is None:
        refused(three_plans.check_support(), "GRAPH_NOT_SUPPORTED")
        refused(three_plans.build_plans(), "GRAPH_NOT_SUPPORTED")
    else:
        ok(three_plans.build_plans())
        assert three_plans.get_workspace_size() == workspace


def test_a_plan_of_ones_own_choosing(three_plans):
    assert fe.Knob(fe.KnobType_t.KERNEL_CFG, 2, 0, 1) in filled(three_plans.get_knobs_for_engine, 0)
    ok(three_plans.create_execution_plan(0, {fe.KnobType_t.KERNEL_CFG: 1}))
    for engine, knobs in ((1, {}), (0, {fe.KnobType_t.KERNEL_CFG: 3}), (0, {fe.KnobType_t.EDGE: 0})):
        refused(three_plans.create_execution_plan(engine, knobs), "INVALID_VALUE")
    assert (three_plans.get_execution_plan_count(), three_plans.get_workspace_size()) == (1, 64)
