import numpy as np
import pytest

import hipdnn_core as dnn
from hipdnn_core import DataType, find_device, read_graph
from hipdnn_core.testing import (
    AllCloseValidator,
    CpuReferenceGraphExecutor,
    GraphTensorBundle,
    GraphVerificationHarness,
    Mismatch,
    RmsValidator,
    build_reference,
    run_plan,
    seeded_inputs,
    verify_graph,
)
from hipdnn_core.testing.cases import CASES
from tests.native_graphs import new_graph, ok, plugin_handle, pointwise, relu_graph, tensor


@pytest.fixture
def faulty(monkeypatch):
    with plugin_handle("faulty.py") as handle:
        monkeypatch.setattr(handle.catalog.plugins[0].module, "fault", None)
        yield handle, handle.catalog.plugins[0].module


@pytest.mark.parametrize("register", ["register_validator", "register_rms_validator"])
@pytest.mark.parametrize(("fault", "words"), [("wrong", "elements are wrong|RMS error"), ("unwritten", "unwritten")])
def test_the_harness_passes_a_sound_engine_and_catches_a_faulty_one(faulty, register, fault, words):
    handle, plugin = faulty
    graph, _, y = relu_graph()
    harness = GraphVerificationHarness(handle)
    getattr(harness, register)(y.clear_uid(), 1e-5)
    harness.verify_graph(graph, seed=3)
    plugin.fault = fault
    with pytest.raises(Mismatch, match=f"'y'.*({words})"):
        harness.verify_graph(graph, seed=3)


def test_every_output_needs_a_validator(faulty):
    with pytest.raises(Mismatch, match=r"no validator.*'y'"):
        GraphVerificationHarness(faulty[0]).verify_graph(relu_graph()[0])


def test_a_graph_with_no_output_does_not_pass():
    graph, _, y = relu_graph()
    y.set_output(False)
    with dnn.create_handle(device="cpu") as handle, pytest.raises(Mismatch, match="no output"):
        GraphVerificationHarness(handle).verify_graph(graph)
    with pytest.raises(Mismatch, match="no output"):
        verify_graph(read_graph(graph.to_binary()[0]), find_device("cpu"))


def unbuilt():
    return read_graph(relu_graph()[0].to_binary()[0])


def test_the_smoke_run_uses_the_knobs(faulty):
    handle, plugin = faulty
    bundle = GraphVerificationHarness(handle).execute_graph_with_knobs(relu_graph()[0], [("variant", 1)])
    assert plugin.ran[-1] == 1 and np.array_equal(bundle[2], np.maximum(bundle[1], 0))
    with pytest.raises(dnn.GraphError, match="variant"):
        GraphVerificationHarness(handle).execute_graph_with_knobs(relu_graph()[0], [("variant", 9)])


@pytest.mark.parametrize(
    ("fault", "words"), [("wrong", "wrong in 1 of"), ("unwritten", "not written"), ("overruns", "around")]
)
def test_verify_graph_needs_no_tolerances(faulty, fault, words):
    assert verify_graph(unbuilt(), find_device("cpu")) is True
    faulty[1].fault = fault
    with pytest.raises(Mismatch, match=words):
        verify_graph(unbuilt(), find_device("cpu"))


def test_on_the_reference_engine_nothing_is_compared_and_a_true_minus_one_counts_as_written():
    graph = new_graph()
    graph.pointwise(tensor("x", [64], DataType.INT8), pointwise("NEG")).set_output(True).set_data_type(DataType.INT8)
    assert verify_graph(read_graph(graph.to_json()[0]), find_device("cpu")) is False


def test_a_bundle_lays_tensors_out_by_their_strides_for_the_reference():
    graph, x = new_graph(), tensor("x", [2, 3]).set_stride([1, 4])
    y = graph.pointwise(graph.pointwise(x, graph.tensor(2.0), pointwise("MUL")), pointwise("NEG")).set_output(True)
    data, error = graph.to_binary()
    ok(error)
    bundle = GraphTensorBundle(graph)
    assert (list(bundle.tensors.values()), bundle.output_tensor_ids) == ([x, y], {y.uid})
    bundle.randomize_tensor(x.uid, 3, 4, seed=1)
    bundle.sentinel_fill_output_tensors()
    assert np.isnan(bundle[y.uid]).all() and np.ptp(bundle[x.uid]) > 0 and bundle[x.uid].min() >= 3
    CpuReferenceGraphExecutor().execute(data, bundle.to_host_variant_pack())
    assert np.array_equal(bundle[y.uid], -2 * bundle[x.uid])


@pytest.mark.parametrize(
    ("validator", "reference", "got", "passes"),
    [
        (AllCloseValidator(0.5, 0.1), [10.0], [11.4], True),
        (AllCloseValidator(0.5, 0.1), [10.0], [11.6], False),
        (AllCloseValidator(1, 1), [np.inf], [np.inf], False),
        (AllCloseValidator(1, 1), [np.nan], [0.0], False),
        (AllCloseValidator(1, 1), [1.0], [[1.0]], False),
        (AllCloseValidator(9, 9), np.int8([1]), np.int8([2]), False),
        (AllCloseValidator(), np.int8([127]), np.int8([127]), False),
        (RmsValidator(0.11), [10.0, 0, 0, 0], [8.0, 0, 0, 0], True),
        (RmsValidator(0.09), [10.0, 0, 0, 0], [8.0, 0, 0, 0], False),
        (RmsValidator(0), [0.0], [0.0], True),
        (RmsValidator(0), [], [], True),
    ],
)
def test_validators(validator, reference, got, passes):
    assert validator.all_close(np.asarray(reference), np.asarray(got)) is passes


@pytest.mark.parametrize("tolerance", [-1, np.inf, np.nan])
def test_a_tolerance_must_be_able_to_fail(tolerance):
    with pytest.raises(ValueError, match="finite"):
        AllCloseValidator(tolerance)


def test_seeded_inputs_give_finite_results_for_every_row():
    for case in CASES.values():
        graph = case.on(case.types[0], case.layouts[-1]).lowered()
        inputs = seeded_inputs(graph, 5)
        assert {uid: v.tobytes() for uid, v in inputs.items()} == {
            uid: v.tobytes() for uid, v in seeded_inputs(graph, 5).items()
        }
        for uid, values in run_plan(build_reference(graph), inputs).items():
            is_nan = np.isnan(values.astype(np.float64))
            assert not (is_nan.all() if graph.tensors[uid].ragged_offset else is_nan.any()), case.name


def test_the_harness_checks_ragged_attention_where_it_is_written():
    graph = dnn.Graph()
    ok(graph.from_binary(dnn.write_graph(CASES["sdpa/ragged"].on(DataType.HALF, "packed").lowered())))
    with dnn.create_handle(device="cpu") as handle:
        harness = GraphVerificationHarness(handle)
        for each in graph.get_tensors_by_uid().values():
            harness.register_validator(each, 0)
        harness.verify_graph(graph)
