"""The norms that 1.35 adds, against PyTorch in float64."""

import numpy as np
import pytest
import torch

import cudnn_compat as cudnn
from tests.cudnn_compat.face_graphs import new_graph, normal

TRAINING, EPSILON = cudnn.norm_forward_phase.TRAINING, 1e-3


def expected(norm, axes, x, dy, *affine):
    """Y, then the gradients of x and of the affine parameters."""
    leaves = [torch.tensor(array, dtype=torch.float64, requires_grad=True) for array in (x, *affine)]
    centered = leaves[0] if norm == "rmsnorm" else leaves[0] - leaves[0].mean(axes, keepdim=True)
    y = centered * (centered.square().mean(axes, keepdim=True) + EPSILON).rsqrt()
    y = y * leaves[1] + leaves[2] if affine else y
    return [each.detach().numpy() for each in (y, *torch.autograd.grad(y, leaves, torch.tensor(dy).double()))]


@pytest.mark.parametrize(
    ("norm", "dims", "affine_dims", "axes"),
    [
        *((norm, (3, 5, 24), each, (2,)) for norm in ("layernorm", "rmsnorm") for each in ((3, 1, 24), (1, 5, 24))),
        ("rmsnorm", (3, 24), (3, 24), (1,)),
        ("instancenorm", (2, 3, 4, 5), (2, 3, 1, 1), (2, 3)),
    ],
)
def test_adaptive_norms_have_a_scale_and_a_bias_for_each_sample(run, norm, dims, affine_dims, axes):
    arrays = normal(*dims), normal(*dims, seed=1), normal(*affine_dims, seed=2), normal(*affine_dims, seed=3)
    graph = new_graph()
    x, dy, scale, bias = tensors = [graph.tensor(array.shape) for array in arrays]
    y, *stats = getattr(graph, norm)(x, scale, bias, cudnn.tensor(EPSILON), TRAINING, adaptive=True)
    gradients = getattr(graph, f"{norm}_backward")(dy, x, scale, *stats, adaptive=True)
    for got, want in zip(run(graph, dict(zip(tensors, arrays)), y, *gradients), expected(norm, axes, *arrays)):
        np.testing.assert_allclose(got, want, atol=2e-5)
    assert graph.nodes[0].node_type.name == norm.replace("layer", "adalayer").upper()


def test_adaptive_must_be_a_bool():
    graph = new_graph()
    x = graph.tensor([2, 3, 4])
    with pytest.raises(TypeError, match="adaptive must be a bool"):
        graph.layernorm(x, x, x, x, TRAINING, adaptive="no")


@pytest.mark.parametrize("norm", ["layernorm", "rmsnorm"])
@pytest.mark.parametrize(("stats_dims", "axes"), [(None, (1, 2)), ([3, 5, 1], (2,))])
def test_without_a_scale_the_statistics_give_the_axes(run, norm, stats_dims, axes):
    arrays, graph = (normal(3, 5, 24), normal(3, 5, 24, seed=1)), new_graph()
    x, dy = graph.tensor([3, 5, 24]), graph.tensor([3, 5, 24])
    y, *stats = getattr(graph, norm)(norm_forward_phase=TRAINING, input=x, epsilon=cudnn.tensor(EPSILON))
    if stats_dims:
        stats[-1].set_dim(stats_dims)
    dx, *others = getattr(graph, f"{norm}_backward")(dy, x, None, *stats)
    assert others == [None, None]
    for got, want in zip(run(graph, dict(zip((x, dy), arrays)), y, dx), expected(norm, axes, *arrays)):
        np.testing.assert_allclose(got, want, atol=2e-5)
