import ml_dtypes
import numpy as np
import pytest

import hipdnn_core as dnn
from hipdnn_core import DataType, Graph, ScalarType, TensorAttributes
from hipdnn_core.testing import GraphTensorBundle
from tests.native_graphs import new_graph, ok, plugin_handle, pointwise, refused, tensor

STATES = {
    "ordinary": (lambda t: t, (False, False, None, None)),
    "constant": (lambda t: t.set_value(0.25), (True, False, None, 0.25)),
    "default": (lambda t: t.set_value(0.25).set_is_pass_by_value(True), (True, True, 0.25, None)),
    "supplied": (lambda t: t.set_value(0.25).set_as_runtime_parameter(), (True, True, None, None)),
}


def state_of(t):
    return (
        t.get_is_pass_by_value(),
        t.get_is_runtime_pass_by_value(),
        t.get_pass_by_value(),
        t.get_compile_time_constant(),
    )


def norm_graph():
    graph, epsilon = new_graph(), tensor("epsilon", [1]).set_as_runtime_parameter()
    attributes = dnn.RMSNormAttributes().set_epsilon(epsilon).set_forward_phase(dnn.NormFwdPhase.INFERENCE)
    y, inv_rms = graph.rmsnorm(Graph.tensor(tensor("x", [2, 3, 8, 8])), tensor("scale", [1, 3, 8, 8]), attributes)
    assert inv_rms is None
    y.set_output(True)
    return graph, epsilon


@pytest.fixture
def recorded():
    with plugin_handle("scalar_recorder.py") as handle:
        received = handle.catalog.plugins[0].module.received
        received.clear()
        graph, epsilon = norm_graph()
        ok(graph.validate())
        ok(graph.build(handle))
        yield handle, graph, epsilon, received


@pytest.mark.parametrize("value", [2**-10, 0.5])
def test_the_engine_gets_the_exact_value_at_the_right_uid(recorded, value):
    handle, graph, epsilon, received = recorded
    bundle = GraphTensorBundle(graph, value)
    ok(graph.execute(handle, bundle.to_device_variant_pack(handle), None))
    assert received == [(epsilon.get_uid(), value)]


def test_the_value_is_read_anew_on_every_execute(recorded):
    handle, graph, epsilon, received = recorded
    bundle, host = GraphTensorBundle(graph), np.zeros(1, np.float32)
    for host[0] in (1, 2):
        ok(graph.execute(handle, bundle.to_host_variant_pack() | {epsilon.get_uid(): host.ctypes.data}))
    ok(graph.execute(handle, bundle.to_host_variant_pack() | {epsilon.get_uid(): 3.0}))
    assert [value for _, value in received] == [1, 2, 3]


@pytest.mark.parametrize("entry", [{}, None, 0])
def test_a_missing_scalar_is_a_backend_error_that_names_its_uid(recorded, entry):
    handle, graph, epsilon, received = recorded
    bundle = GraphTensorBundle(graph)
    pack = bundle.to_host_variant_pack() | {epsilon.get_uid(): entry}
    if entry == {}:
        del pack[epsilon.get_uid()]
    refused(graph.execute(handle, pack, None), "HIPDNN_BACKEND_ERROR", f"uid {epsilon.get_uid()}")
    assert not received


@pytest.mark.parametrize("store", [Graph.to_binary, Graph.to_json])
@pytest.mark.parametrize("state", STATES)
def test_each_state_survives_serialization(state, store):
    graph, epsilon = norm_graph()
    enter, expected = STATES[state]
    assert state_of(enter(epsilon.set_uid(3).set_is_pass_by_value(False))) == expected
    data, error = store(graph)
    ok(error)
    ok((lifted := Graph()).from_binary(data))
    assert state_of(lifted.get_tensors_by_uid()[3]) == expected


def test_typed_getters_answer_for_the_stored_type_only():
    constant = TensorAttributes(1e-5)
    assert constant.get_compile_time_constant(float) == np.float32(1e-5)
    assert constant.get_compile_time_constant(np.float64) is None


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.float16, ml_dtypes.bfloat16, np.int32, np.int64])
def test_a_default_is_used_until_the_pack_overrides_it(dtype):
    graph, x, y = new_graph(), np.ones(4, np.float32), np.full(4, np.nan, np.float32)
    factor = graph.tensor(dtype(3), ScalarType.RUNTIME_PARAM)
    pack = {(source := tensor("x", [4])): x, graph.pointwise(source, factor, pointwise("MUL")).set_output(True): y}
    assert factor.get_data_type().numpy == dtype
    with dnn.create_handle(device="cpu") as handle:
        ok(graph.build(handle))
        factor.set_value(dtype(7))  # too late to reach the plan
        ok(graph.execute(handle, pack))
        assert y.tolist() == [3] * 4
        ok(graph.execute(handle, pack | {factor: dtype(5)}))
        assert y.tolist() == [5] * 4


def test_a_virtual_tensor_cannot_be_passed_by_value():
    graph = new_graph()
    graph.pointwise(tensor("x", [1], DataType.FLOAT).set_is_virtual(True).set_is_pass_by_value(True), pointwise("ABS"))
    refused(graph.validate(), "INVALID_VALUE", "virtual")
