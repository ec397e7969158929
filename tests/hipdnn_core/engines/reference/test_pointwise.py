import pytest
import torch
import torch.nn.functional as F

from tests.oracles import check_against_torch

ACTIVATIONS = [
    *(F.relu, torch.tanh, torch.sigmoid, F.elu, F.gelu, lambda x: F.gelu(x, approximate="tanh"), F.softplus, F.silu),
    lambda x: torch.where(x < 1, F.leaky_relu(x + 0.5, 0.25) - 0.5, 1),
    lambda x: x * torch.sigmoid(1.5 * x),
]
UNARY = "clone neg abs ceil floor exp erf sin cos tan reciprocal"


def gradients(dy, x):
    x.requires_grad_()
    return [torch.autograd.grad(activation(x), x, dy)[0] for activation in ACTIVATIONS]


def compare_and_select(a, b):
    conditions = [a == b, a != b, a > b, a >= b, a < b, a <= b, a.logical_and(b), a.logical_or(b)]
    return [*(torch.where(condition, a, b) for condition in conditions), a == 0]


ORACLES = {
    "unary": lambda x: [getattr(x, name)() for name in UNARY.split()],
    "positive_only": lambda x, y: [x.log(), x.sqrt(), x.rsqrt(), x**y],
    "binary_broadcast": lambda a, b: [a + b, a - b, a * b, a / b, a.fmod(b), a.minimum(b), a.maximum(b), a + b * b],
    "activations": lambda x: [activation(x) for activation in ACTIVATIONS],
    "activation_gradients": gradients,
    "compare_and_select": compare_and_select,
    "index_and_scalar": lambda x, scale: x * scale + torch.arange(5).view(1, 5, 1, 1),
    "empty": lambda a, b: a + b,
}


@pytest.mark.parametrize("option", ORACLES)
def test_agrees_with_torch(option):
    check_against_torch(f"pointwise/{option}", ORACLES[option])
