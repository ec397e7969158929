"""The ways in which programs for cudnn-frontend 1.35 declare, plan and run a graph."""

import ml_dtypes
import numpy as np
import pytest

import cudnn_compat as cudnn
from tests.cudnn_compat.face_graphs import FLOAT, blank, linear, new_graph, normal, workspace_of

pytestmark = pytest.mark.usefixtures("on_cpu")

HALF, TRAINING = cudnn.data_type.HALF, cudnn.norm_forward_phase.TRAINING


def attention(graph, dtype=None, **options):
    q, k, v = (graph.tensor([1, 2, 16, size], data_type=dtype) for size in (64, 64, 32))
    return q, *graph.sdpa(q, k, v, generate_stats=True, **options)


@pytest.mark.parametrize("validates", [True, False])
def test_a_probe_plans_without_building_the_operation_graph(validates):
    graph = cudnn.pygraph(io_data_type=HALF)
    _, o, stats = attention(graph, stats_use_log2=True)
    o.set_output(True), stats.set_output(True)
    if validates:
        graph.validate()
    graph.create_execution_plans([cudnn.heur_mode.A])
    assert graph.backend_plan_entries()


@pytest.mark.parametrize(
    "first",
    [
        lambda graph: None,
        lambda graph: graph.check_support(),
        lambda graph: graph.build_plans(),
        lambda graph: graph.build_plan_at_index(0).get_workspace_size(),
        lambda graph: graph.create_execution_plan(0).build_plans(),
        lambda graph: graph.get_knobs_for_engine(graph.get_engine_count() - 1),
        lambda graph: graph.backend_plan_entries()[0],
    ],
)
def test_any_step_may_come_first(first):
    made = linear()
    first(made.graph)
    made.check(made.graph.execute)


@pytest.mark.parametrize("builds", [True, False])
def test_a_plan_that_was_chosen_is_the_one_that_runs(spy, builds):
    selected, created = linear(), linear()
    selected.graph.create_execution_plans()
    selected.graph.select_plan(2)
    created.graph.create_execution_plan(0, {cudnn.knob_type.KERNEL_CFG: 1})
    for made in (selected, created):
        if builds:
            made.graph.build()
        made.check(lambda pack, graph=made.graph: graph.execute(pack, workspace_of(4096)))
    assert [call["variant"] for call in spy] == [2, 1]


def test_building_again_follows_a_change_of_dims():
    made = linear()
    made.graph.build()
    made.a.set_dim([1, 6, 8]).set_stride([48, 8, 1])
    for result in (made.graph.find_tensor("product::C"), made.y):
        result.set_dim([]).set_stride([])
    made.graph.build()
    made.check(made.graph.execute, rows=6)


@pytest.mark.parametrize("values", [np.float64([1 + 2**-40]), np.int64([2**53 + 1]), np.float16([3])], ids=str)
@pytest.mark.parametrize("has_io_type", [True, False])
def test_without_a_compute_type_no_digits_are_lost(values, has_io_type):
    graph = cudnn.pygraph(io_data_type=values.dtype if has_io_type else None)
    x, result = graph.tensor([1], data_type=values.dtype), np.zeros_like(values)
    graph.execute({x: values, graph.add(x, x).set_output(True).set_data_type(values.dtype): result})
    assert result == 2 * values


def test_with_no_defaults_a_result_has_the_type_of_its_input():
    graph = cudnn.pygraph()
    _, o, stats = attention(graph, HALF)
    o.set_output(True), stats.set_output(True)
    graph.build()
    assert (o.get_data_type(), stats.get_data_type()) == (HALF, FLOAT)


@pytest.mark.parametrize("caught", [cudnn.cudnnGraphNotSupportedError, ValueError])
def test_tensors_with_no_type_validate_and_are_refused_when_planned(caught):
    graph = cudnn.pygraph()
    q, o, _ = attention(graph)
    q.set_name("query"), o.set_output(True)
    graph.validate()
    assert o.get_dim() == [1, 2, 16, 32]
    with pytest.raises(caught, match=r"'query'.* has no data type"):
        graph.create_execution_plans([cudnn.heur_mode.A])


def test_results_have_dims_at_once_which_follow_later_changes():
    graph = new_graph()
    q, o, stats = attention(graph)
    y, scale = graph.block_scale_quantize(graph.relu(o), 16)
    key = graph.key()
    assert (o.dim, o.stride, stats.get_dim()) == ([1, 2, 16, 32], [1024, 512, 32, 1], [1, 2, 16, 1])
    assert (y.dim, scale.dim, graph.tensor_like(o).dim) == (o.dim, [1, 2, 16, 2], o.dim)
    assert graph.reduction(o, cudnn.reduction_mode.ADD).dim == graph.reshape(o).dim == []
    graph._program.model.nodes[-2:] = []
    assert graph.key() == key
    q.set_dim([1, 2, 8, 64])
    assert y.dim == [1, 2, 8, 32]


def test_an_array_given_to_an_op_is_bound_to_it():
    graph, a, b, result = new_graph(), normal(1, 4, 8), normal(1, 8, 8), blank(1, 4, 8)
    y = graph.add(graph.matmul(a, b, name="product"), a).set_output(True)
    graph.execute({y: result})
    np.testing.assert_allclose(result, a @ b + a, atol=1e-5)
    graph.execute({y: result, graph.get_inputs()[0]: 2 * a})
    np.testing.assert_allclose(result, 2 * (a @ b + a), atol=1e-5)
    assert len(graph.get_inputs()) == 2


def test_out_dims_set_the_dims_of_results():
    graph = new_graph()
    x, scale = graph.tensor([4, 6]), graph.tensor([1, 6])
    total = graph.reduction(x, mode=cudnn.reduction_mode.ADD, out_dims=[4, 1]).set_output(True)
    _, inverse = graph.rmsnorm(x, scale, None, cudnn.tensor(1e-5), TRAINING, out_dims={"inv_var": [4, 1]})
    assert (inverse.dims, graph.reshape(x, out_dims={"OUT_0": [24]}).dims) == ((4, 1), (24,))
    with pytest.raises(ValueError, match="out_dims names 'Z', but the outputs of reshape are y"):
        graph.reshape(x, out_dims={"Z": [24]})
    graph.execute({x: normal(4, 6), scale: normal(1, 6), total: (result := blank(4, 1))})
    np.testing.assert_allclose(result, normal(4, 6).sum(1, keepdims=True), atol=1e-5)


def test_dgrad_infers_the_smallest_image():
    graph = new_graph()
    dx = graph.conv_dgrad(graph.tensor([2, 8, 5, 5]), graph.tensor([8, 3, 3, 3]), [1, 1], [2, 2], [1, 1])
    graph.validate()
    assert dx.get_dim() == [2, 3, 9, 9]


WINDOW = {"pre_padding": [1], "post_padding": [0], "stride": [2], "dilation": [1]}
ORDERS = {
    **{
        norm: {"input": "x", "scale": "s", "bias": "s", "epsilon": "e", "norm_forward_phase": TRAINING}
        for norm in ("rmsnorm", "layernorm", "adalayernorm", "instancenorm")
    },
    "rmsnorm_backward": {"grad": "x", "input": "x", "scale": "s", "inv_variance": "s", "has_dbias": False}
    | {"adaptive": True},
    "reshape": {"input": "x", "reshape_mode": cudnn.reshape_mode.LOGICAL},
    "conv_fprop": {"image": "x", "weight": "s", "padding": None, **WINDOW},
    "leaky_relu": {"input": "x", "negative_slope": 0.5, "name": "n", "compute_data_type": HALF},
    "gen_index": {"input": "x", "axis": 1, "name": "n"},
    "swish_backward": {"loss": "x", "input": "x", "swish_beta": 2.0},
    "moe_grouped_matmul": dict.fromkeys(("token", "weight", "first_token_offset", "token_index", "token_ks"), "x")
    | {"mode": cudnn.moe_grouped_matmul_mode.SCATTER, "top_k": 2},
}


@pytest.mark.parametrize("method", ORDERS)
def test_positional_arguments_may_come_in_the_order_of_1_35(method):
    def declared(by_position):
        graph = new_graph()
        tensors = {name: graph.tensor([size] * 3, name=name) for name, size in (("x", 4), ("s", 2), ("e", 1))}
        given = {
            key: tensors.get(each, each) if isinstance(each, str) else each for key, each in ORDERS[method].items()
        }
        getattr(graph, method)(*given.values()) if by_position else getattr(graph, method)(**given)
        return graph.inspect()

    assert declared(by_position=True) == declared(by_position=False)


def test_a_tensor_is_made_from_its_fields_and_checks_them():
    from cudnn_compat.graph_types import NodeType, Tensor
    from cudnn_compat.nodes import Node

    made = Tensor(name="t", dim=[2, 3], stride=[3, 1], data_type=HALF, uid=7)
    assert (made.name, made.dim, made.stride, made.data_type, made.uid) == ("t", [2, 3], [3, 1], HALF, 7)
    made.validate()
    both = {"dim": [1], "stride": [1], "is_virtual": True, "is_pass_by_value": True}
    for fields, rule in (({}, "no dims"), ({"dim": [2], "stride": [1, 1]}, "one stride for each"), (both, "both")):
        with pytest.raises(ValueError, match=rule):
            Tensor("t", **fields).validate()
    assert Node("n", NodeType.MATMUL_FP8).inputs == {}


def test_a_norm_with_no_phase_trains_and_attention_with_no_flag_does_not():
    graph = new_graph()
    x, q, epsilon = graph.tensor([4, 6]), graph.tensor([1, 2, 8, 16]), cudnn.tensor(1e-5)
    assert graph.rmsnorm(x, graph.tensor([1, 6]), epsilon=epsilon)[1].dim == [4, 1]
    assert graph.layernorm(input=x, scale=graph.tensor([1, 6]), epsilon=epsilon)[1].dim == [4, 1]
    assert graph.sdpa(q, q, q)[1] is None


def test_scales_of_one_may_be_left_out_and_descales_may_be_numbers():
    def attend(method, *operands, **options):
        graph, result = new_graph(), blank(1, 2, 8, 16)
        graph.execute({getattr(graph, method)(*operands, **options)[0].set_output(True).set_data_type(FLOAT): result})
        return result

    x = normal(1, 2, 8, 16).astype(ml_dtypes.float8_e4m3fn)
    exact, descales = x.astype(np.float32), map(cudnn.tensor, (1.0, 0.5, 3.0))
    want = attend("sdpa", exact, exact / 2, exact * 3)
    np.testing.assert_allclose(attend("sdpa", exact, x, x, descale_k=0.5, descale_v=3), want, atol=1e-5)
    np.testing.assert_allclose(attend("sdpa_fp8", x, x, x, *descales), want, atol=1e-5)


def test_a_result_is_found_by_its_name_in_1_35():
    graph, result = new_graph(), blank(4, 1)
    scaled = graph.block_scale_dequantize(normal(4, 6), np.float32([[2, 3]]), 3)
    graph.reduction(scaled, mode=cudnn.reduction_mode.ADD, out_dims=[4, 1], name="total").set_output(True)
    graph.execute({"total::OUT_0": result})
    np.testing.assert_allclose(result[:, 0], normal(4, 6) @ np.repeat([2, 3], 3), atol=1e-5)


@pytest.mark.parametrize("kind", cudnn.scalar_type)
def test_a_scalar_knows_its_kind(kind):
    graph = new_graph()
    assert (graph.tensor_scalar(2.0, kind).scalar_type, graph.tensor([1]).scalar_type) == (kind, None)
