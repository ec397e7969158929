import pytest
import torch.nn.functional as F

from tests.oracles import check_against_torch

ORACLES = {
    **dict.fromkeys(("odd_sizes", "batch_broadcast", "mixed_types", "integers", "empty_sum"), lambda a, b: a @ b),
    "bias_gelu": lambda a, b, bias: F.gelu(a @ b + bias, approximate="tanh"),
    "swiglu": lambda x, gate, up: F.silu(x @ gate) * (x @ up),
    "scaled_operand": lambda a, scale, b: (a * scale) @ b,
    "deep": lambda a, b: (a @ b).relu(),
    "fp8_scaled": lambda a, b, scale: a @ b * scale,
}


@pytest.mark.parametrize("option", ORACLES)
def test_agrees_with_torch(option):
    check_against_torch(f"matmul/{option}", ORACLES[option])
