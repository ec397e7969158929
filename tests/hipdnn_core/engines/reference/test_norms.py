from functools import partial

import pytest
import torch
import torch.nn.functional as F

from hipdnn_core.testing.cases.norms import EPSILON, HARD_PROBLEMS, MASKED_PROBLEMS, PROBLEMS
from tests.oracles import check_against_torch

BATCH = next(p for p in PROBLEMS if p.op == "batchnorm")
INSTANCE = next(p for p in PROBLEMS if p.op == "instancenorm")


def normalize(p, x, epsilon):
    """PyTorch's own norm, without scale and bias."""
    if p.op == "batchnorm":
        return F.batch_norm(x, None, None, training=True, eps=epsilon)
    if p.op == "instancenorm":
        return F.instance_norm(x, eps=epsilon)
    last = tuple(range(-len(p.axes), 0))
    moved = x.movedim(p.axes, last)
    norm = F.rms_norm if p.op == "rmsnorm" else F.layer_norm
    return norm(moved, moved.shape[last[0] :], eps=epsilon).movedim(last, p.axes)


def forward(p, x, scale, bias, epsilon, *running):
    y = normalize(p, x, epsilon.item()) * scale + bias
    if p.op == "rmsnorm":
        return y, (x.square().mean(p.axes, True) + epsilon.item()).rsqrt()
    if running:
        *running, momentum = running
        F.batch_norm(x, *(stat.view(-1) for stat in running), training=True, momentum=momentum.item())
    return y, x.mean(p.axes, True), (x.var(p.axes, correction=0, keepdim=True) + epsilon.item()).rsqrt(), *running


def backward(p, dy, x, scale, *saved, epsilon=EPSILON):
    leaves = [tensor.requires_grad_() for tensor in (x, scale, torch.zeros_like(scale))]
    return torch.autograd.grad(normalize(p, x, epsilon) * scale + leaves[2], leaves, dy)


def backward_from_saved(p, dy, x, scale, *saved):
    """Near 10^4 a float32 mean is off by 5e-4, so the oracle must start from the same statistics."""
    if p.op == "rmsnorm":
        return backward(p, dy, x, scale)
    last = tuple(range(-len(p.axes), 0))
    gradient, moved, *stats = (t.movedim(p.axes, last).contiguous() for t in (dy * scale, x, *saved))
    dx, _, _ = torch.ops.aten.native_layer_norm_backward(
        gradient, moved, moved.shape[last[0] :], *stats, None, None, (True, False, False)
    )
    dscale = dy * (x - saved[0]) * saved[1]
    return dx.movedim(last, p.axes), dscale.sum_to_size(scale.shape), dy.sum_to_size(scale.shape)


def relu_mask(p, *inputs):
    y = forward(p, *inputs[:-1])[0]
    return y > 0, y.relu()


def add_relu(*inputs):
    y, *stats = forward(BATCH, *inputs[:-1])
    return (y + inputs[-1]).relu(), *stats


def inference(x, mean, variance, scale, bias, epsilon=EPSILON):
    return F.batch_norm(x, *(t.flatten() for t in (mean, variance, scale, bias)), eps=float(epsilon))


def recomputed_relu(dy, x, scale, mean, inverse, bias):
    return backward(BATCH, dy * (inference(x, mean, inverse**-2 - EPSILON, scale, bias) > 0), x, scale)


def finalize(x, scale, bias, epsilon, running_mean, running_variance, momentum, count):
    _, *stats = forward(BATCH, x, scale, bias, epsilon, running_mean, running_variance, momentum)
    return scale * stats[1], bias - stats[0] * scale * stats[1], *stats


def empty_batch(x, scale, bias, epsilon, running_mean, running_variance, momentum):
    return x, torch.zeros_like(scale), epsilon.rsqrt().expand_as(scale), running_mean, running_variance


ORACLES = {
    **{f"{p.op}/{p.option}": partial(forward, p) for p in (*PROBLEMS, *HARD_PROBLEMS)},
    **{f"{p.op}_backward/{p.option}": partial(backward, p) for p in PROBLEMS},
    **{f"{p.op}_backward/{p.option}": partial(backward_from_saved, p) for p in HARD_PROBLEMS},
    **{f"{p.op}/relu_mask": partial(relu_mask, p) for p in MASKED_PROBLEMS},
    **{f"{p.op}_backward/relu_mask": lambda dy, *t, p=p: backward(p, dy * t[-1], *t[:-1]) for p in MASKED_PROBLEMS},
    "rmsnorm/residual_swish": lambda a, b, scale, e: (a + b, F.silu(F.rms_norm(a + b, [200], eps=e.item()) * scale)),
    "layernorm/zero_centered_scale": lambda x, scale, one, bias, e: F.layer_norm(
        x, x.shape[1:], scale[0] + 1, bias[0], e.item()
    ),
    "layernorm_backward/no_rows": lambda dy, x, scale, *saved: (x, 0 * scale, 0 * scale),
    "instancenorm_backward/without_saved_stats": partial(backward, INSTANCE, epsilon=1e-5),
    "batchnorm/add_relu": add_relu,
    "batchnorm/empty_batch": empty_batch,
    "batchnorm_backward/recomputed_relu": recomputed_relu,
    "batchnorm_inference/relu": lambda x, mean, inverse, *t: inference(x, mean, inverse**-2 - EPSILON, *t).relu(),
    "batchnorm_inference_variance_ext/image": inference,
    "genstats/scaled": lambda x, scale: [((x * scale) ** power).sum_to_size(scale.shape) for power in (1, 2)],
    "bn_finalize/after_genstats": finalize,
    "dbn_weight/with_dx": partial(backward, BATCH),
}


@pytest.mark.parametrize("name", ORACLES)
def test_agrees_with_torch(name):
    check_against_torch(name, ORACLES[name])
