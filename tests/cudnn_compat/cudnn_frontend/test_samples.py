"""Forms that NVIDIA's C++ samples use."""

import ml_dtypes
import numpy as np
import pytest

import hipdnn_core
from cudnn_compat import cudnn_frontend as fe
from hipdnn_core.testing import build_for, run_plan
from tests.cudnn_compat.face_graphs import normal
from tests.native_graphs import new_graph, ok, refused, relu_graph, tensor

Graph = fe.graph.Graph


@pytest.fixture
def handle():
    with fe.create_handle(device="cpu") as handle:
        yield handle


@pytest.fixture(params=["reference", "kernels"])
def run(request, handle, device):
    def run_graph(graph, inputs, outputs):
        for output in outputs:
            output.set_output(True).set_data_type(fe.DataType_t.FLOAT)
        ok(graph.build_operation_graph(handle))
        plan = build_for(graph._state.graph, handle.device if request.param == "reference" else device)
        results = run_plan(plan, {each.uid: array for each, array in inputs.items()})
        return [results[output.uid] for output in outputs]

    return run_graph


def softmax(scores):
    stats = np.log(np.exp(scores).sum(-1, keepdims=True))
    return np.exp(scores - stats), stats.astype(np.float32)


def test_warmup_needs_a_built_plan_and_a_live_handle(handle):
    graph = relu_graph(Graph, [4])[0]
    refused(graph.warmup(handle), "INVALID_VALUE", "no compiled execution plan")
    ok(graph.build(handle, []))
    ok(graph.warmup(handle))
    assert graph.warmup(None).is_bad()


def test_a_knob_has_its_cpp_fields_and_a_plan_can_be_made_again(handle):
    graph, knobs, engine, settings = relu_graph(Graph, [4])[0], [], fe.Out(), {}
    ok(graph.build(handle, []))
    ok(graph.get_knobs_for_engine(0, knobs))
    ok(graph.create_execution_plan(0, {knob.type: knob.minValue for knob in knobs}))
    ok(graph.get_engine_and_knobs_at_index(0, engine, settings))
    assert (engine.value, settings) == (0, {fe.KnobType_t.KERNEL_CFG: 0})
    knob = fe.Knob(fe.KnobType_t.STAGES, 5, 2, 1)
    assert (knob.maxValue, knob.minValue) == (5, 2)


def test_a_kernel_cache_collects_kernels_and_travels_as_json():
    cache, loaded, text, size = fe.KernelCache(), fe.KernelCache(), fe.Out(), fe.Out()
    assert not cache.is_finalized()
    graph = relu_graph(Graph, [4])[0].set_dynamic_shape_enabled(True).set_kernel_cache(cache)
    ok(
        graph.build(
            hipdnn_core.Handle(hipdnn_core.Device(hipdnn_core.DeviceKind.GPU, hipdnn_core.find_target("gfx942"))), []
        )
    )
    ok(cache.status()), ok(cache.to_json(text))
    assert loaded.from_json(text.value[:-9]).is_bad()
    ok(loaded.from_json(text.value)), ok(loaded.size(size))
    assert (size.value, cache.is_finalized(), loaded.describe()) == (1, True, "a kernel cache of 1 kernel(s)")


def bias_backward(bias_dims, dbias_dims):
    q, k, v, do = (normal(2, 3, 20, 16, seed=seed) / 2 for seed in range(4))
    bias = normal(*bias_dims)
    p, stats = softmax(q.astype(float) @ k.mT + bias)
    o = p @ v
    arrays = q, k, v, o.astype(np.float32), do, stats, bias
    *operands, bias_tensor = tensors = [tensor(str(place), array.shape) for place, array in enumerate(arrays)]
    graph, dbias = new_graph(Graph), tensor("dbias", dbias_dims)
    graph.sdpa_backward(*operands, fe.graph.SDPA_backward_attributes().set_bias(bias_tensor).set_dbias(dbias))
    return graph, dict(zip(tensors, arrays)), dbias, p * (do @ v.mT - (o * do).sum(-1, keepdims=True))


@pytest.mark.parametrize(("dbias_dims", "summed"), [((1, 3, 20, 20), (0,)), ((2, 3, 20, 20), ())])
def test_dbias_is_the_gradient_of_the_scores_summed_to_its_own_dims(run, dbias_dims, summed):
    graph, inputs, dbias, dscores = bias_backward((2, 1, 20, 20), dbias_dims)
    np.testing.assert_allclose(run(graph, inputs, [dbias])[0], dscores.sum(summed, keepdims=True), atol=1e-5)


def test_a_dbias_that_does_not_broadcast_to_the_scores_is_refused():
    refused(bias_backward((2, 1, 20, 20), (1, 2, 20, 20))[0].validate(), "INVALID_VALUE", "dbias")


def tiled(matrices):
    """The F8_128x4 order of matrices with 128 rows and 4 columns."""
    return matrices.reshape(-1, 4, 32, 4).transpose(0, 2, 1, 3)


def test_mxfp8_backward_does_not_read_the_strides_of_transposed_scales(run):
    heads, size, fp8, e8m0 = 2, 128, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e8m0fnu
    graph, inputs, ports, exact = new_graph(Graph), {}, {}, {}

    def declare(name, array, strides=None):
        made = ports[name] = tensor(name, array.shape).set_data_type(hipdnn_core.data_type_of(array.dtype))
        inputs[made.set_stride(strides or made.get_stride())] = array
        return made

    for seed, name in enumerate(("q", "q_t", "k", "k_t", "v", "do", "do_t")):
        values = normal(1, heads, size, size, seed=seed).astype(fp8)
        scales = 2.0 ** np.random.default_rng(seed).integers(-3, -1, (1, heads, size, 4))
        spread, is_transposed = scales.repeat(32, -1), name.endswith("_t")
        exact[name] = values.astype(float) * (spread.mT if is_transposed else spread)
        declare(name, values)
        stored = tiled(scales).astype(e8m0).reshape(1, heads, *((4, size) if is_transposed else (size, 4)))
        as_in_the_sample = [heads * 4 * size, 4 * size, 4, 1]
        declare(f"sf_{name}", stored, as_in_the_sample).set_reordering_type(fe.TensorReordering_t.F8_128x4)
    p, stats = softmax(exact["q"] @ exact["k"].mT)
    o, do = ((p @ exact["v"]).astype(ml_dtypes.bfloat16), exact["do"].astype(ml_dtypes.bfloat16))
    declare("o", o), declare("do_f16", do), declare("stats", stats)
    order = "q q_t k k_t v o do_f16 do do_t stats sf_q sf_q_t sf_k sf_k_t sf_v sf_do sf_do_t"
    gradients = graph.sdpa_fp8_backward(*map(ports.get, order.split()), fe.graph.SDPA_fp8_backward_attributes())[:3]
    ds = p * (exact["do"] @ exact["v"].mT - (o.astype(float) * do.astype(float)).sum(-1, keepdims=True))
    wanted = ds @ exact["k_t"], ds.mT @ exact["q_t"], p.mT @ exact["do_t"]
    for got, want in zip(run(graph, inputs, gradients), wanted):
        np.testing.assert_allclose(got, want, atol=0.01 * abs(want).max())
