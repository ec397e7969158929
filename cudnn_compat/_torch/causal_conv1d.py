"""Causal conv1d as a PyTorch operator that works with autograd and `torch.compile`."""

from typing import Any

import torch
from torch import Tensor

from hipdnn_core import CausalConv1dActivation

from .graphs import run_op
from .operators import operator

_ACTIVATIONS = {member.name.lower(): member for member in CausalConv1dActivation}
_TYPES = (torch.float32, torch.float64, torch.float16, torch.bfloat16)


def causal_conv1d(x: Tensor, weight: Tensor, bias: Tensor | None = None, activation: str = "identity") -> Tensor:
    """Convolve each channel of x (batch, dim, length) with its row of weight (dim, width), over past inputs only.

    Then add bias (dim) and apply the activation, "identity" or "silu".
    """
    if activation not in _ACTIVATIONS:
        raise ValueError(f"Unsupported activation {activation!r}: it must be one of {list(_ACTIVATIONS)}")
    if x.dim() != 3 or weight.dim() != 2 or weight.shape[0] != x.shape[1]:
        raise ValueError(f"x must be (batch, dim, length) and weight (dim, width), not {x.shape} and {weight.shape}")
    if bias is None:
        bias = weight.new_zeros(weight.shape[0])
    if bias.shape != weight.shape[:1]:
        raise ValueError(f"bias must have the {x.shape[1]} channels of x as its one dim, not {bias.shape}")
    if not x.device == weight.device == bias.device:
        raise ValueError(f"x, weight and bias must be on one device, not {x.device}, {weight.device}, {bias.device}")
    if not x.dtype == weight.dtype == bias.dtype:
        raise TypeError(f"x, weight and bias must have one dtype, not {x.dtype}, {weight.dtype}, {bias.dtype}")
    if x.dtype not in _TYPES:
        raise ValueError(f"Unsupported dtype {x.dtype}: it must be one of {_TYPES}")
    return _forward(x, weight, bias, activation)


def _allocate_y(x: Tensor, weight: Tensor, bias: Tensor, activation: str) -> Tensor:
    return x.new_empty(x.shape)


def _allocate_gradients(dy: Tensor, x: Tensor, weight: Tensor, bias: Tensor, activation: str) -> tuple[Tensor, ...]:
    return tuple(tensor.new_empty(tensor.shape) for tensor in (x, weight, bias))


@operator("cudnn_compat::causal_conv1d", _allocate_y)
def _forward(x: Tensor, weight: Tensor, bias: Tensor, activation: str) -> Tensor:
    y = _allocate_y(x, weight, bias, activation)
    run_op("causal_conv1d", {"x": x, "weight": weight, "bias": bias, "y": y}, activation=_ACTIVATIONS[activation])
    return y


@operator("cudnn_compat::causal_conv1d_backward", _allocate_gradients)
def _backward(dy: Tensor, x: Tensor, weight: Tensor, bias: Tensor, activation: str) -> tuple[Tensor, Tensor, Tensor]:
    dx, dweight, dbias = _allocate_gradients(dy, x, weight, bias, activation)
    tensors = {"x": x, "weight": weight, "bias": bias, "dy": dy, "dx": dx, "dweight": dweight, "dbias": dbias}
    run_op("causal_conv1d_backward", tensors, activation=_ACTIVATIONS[activation])
    return dx, dweight, dbias


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    *tensors, ctx.activation = inputs
    ctx.save_for_backward(*tensors)


def _gradients(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
    return *_backward(dy, *ctx.saved_tensors, ctx.activation), None


_forward.register_autograd(_gradients, setup_context=_save)
