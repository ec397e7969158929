"""Shape rules of the norms and of reduction, through NVIDIA's Python API."""

import pytest

import cudnn_compat as cudnn
from hipdnn_core import packed_strides

FLOAT, TRAINING = cudnn.data_type.FLOAT, cudnn.norm_forward_phase.TRAINING


@pytest.fixture
def graph():
    return cudnn.pygraph(io_data_type=FLOAT, intermediate_data_type=FLOAT, compute_data_type=FLOAT)


def tensor(graph, dims, order=None):
    return graph.tensor(dims, packed_strides(dims, order))


def forward(graph, op, x, scale, order=None, epsilon=(1,), phase=TRAINING):
    scale = tensor(graph, scale)
    return getattr(graph, op)(phase, tensor(graph, x, order), scale, scale, tensor(graph, epsilon))


@pytest.mark.parametrize(
    ("op", "x", "order", "scale", "stats", "strides"),
    [
        ("rmsnorm", (1, 2, 3, 3), None, (1, 2, 3, 3), [1, 1, 1, 1], [1, 1, 1, 1]),
        ("rmsnorm", (1, 2, 3, 3), None, (1, 1, 3, 3), [1, 2, 1, 1], [2, 1, 1, 1]),
        ("rmsnorm", (2, 5, 3, 4), (0, 2, 3, 1), (1, 5, 1, 1), [2, 1, 3, 4], [12, 1, 4, 1]),
        ("layernorm", (2, 3, 4), None, (4,), [2, 3, 1], [3, 1, 1]),
        ("layernorm", (6, 1, 1, 1), None, (1, 1, 1, 1), [6, 1, 1, 1], [1, 6, 6, 6]),
        ("adalayernorm", (2, 3, 4), None, (2, 1, 4), [2, 3, 1], [3, 1, 1]),
        ("instancenorm", (2, 3, 4, 5), None, (1, 3, 1, 1), [2, 3, 1, 1], [3, 1, 3, 3]),
    ],
)
def test_infers_the_statistics(graph, op, x, order, scale, stats, strides):
    y, *_, inverse = forward(graph, op, x, scale, order)
    graph.validate()
    assert (y.get_dim(), y.get_stride()) == (list(x), list(packed_strides(x, order)))
    assert (inverse.get_dim(), inverse.get_stride()) == (stats, strides)


@pytest.mark.parametrize(
    ("op", "scale", "options", "message"),
    [
        ("rmsnorm", (1, 1, 3, 1), {}, "trailing dims"),
        ("rmsnorm", (1, 1, 1, 4), {}, "must be 1 or equal"),
        ("layernorm", (1, 1, 1, 1), {}, "marks no axis"),
        ("layernorm", (3,), {"epsilon": (2,)}, "epsilon .* one element"),
        ("layernorm", (3,), {"phase": cudnn.norm_forward_phase.NOT_SET}, "forward_phase is not set"),
        ("instancenorm", (1, 2, 3, 3), {}, r"must have dims \[1, 2, 1, 1\]"),
    ],
)
def test_refuses_a_norm_without_meaning(graph, op, scale, options, message):
    forward(graph, op, (1, 2, 3, 3), scale, **options)
    with pytest.raises(Exception, match=message):
        graph.validate()


def test_inference_has_no_statistics(graph):
    assert forward(graph, "layernorm", (2, 3), (3,), phase=cudnn.norm_forward_phase.INFERENCE)[1:] == [None, None]


def test_gradients_are_channels_last_and_shaped_like_the_scale(graph):
    x, scale, inverse = tensor(graph, (2, 3, 4, 5)), tensor(graph, (5,)), tensor(graph, (2, 3, 4, 1))
    dx, dscale, dbias = graph.rmsnorm_backward(x, x, scale, inverse, True)
    dbias.set_dim([5])
    graph.validate()
    assert (dx.get_stride(), dscale.get_dim(), dbias.get_stride()) == ([60, 1, 15, 3], [1, 1, 1, 5], [1])


def test_refuses_statistics_of_another_shape(graph):
    x, stats = tensor(graph, (2, 3, 4)), tensor(graph, (2, 1, 1))
    graph.layernorm_backward(x, x, tensor(graph, (4,)), stats, stats)
    with pytest.raises(Exception, match=r"mean .* must have dims \[2, 3, 1\]"):
        graph.validate()


def test_refuses_statistics_shared_between_gpus(graph):
    x, channels = tensor(graph, (2, 3, 4)), tensor(graph, (1, 3, 1))
    peers = [tensor(graph, (2, 12, 1)) for _ in range(2)]
    graph.batchnorm_backward(x, x, channels, channels, channels, peers)[0].set_output(True)
    with pytest.raises(cudnn.cudnnGraphNotSupportedError, match="peer_stats"):
        graph.build([cudnn.heur_mode.A])


def test_refuses_a_partial_reduction(graph):
    graph.reduction(tensor(graph, (4, 6)), cudnn.reduction_mode.ADD).set_dim([4, 2])
    with pytest.raises(Exception, match="must be 1 or equal"):
        graph.validate()
