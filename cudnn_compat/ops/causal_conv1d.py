"""Causal conv1d as a PyTorch operator that works with autograd and `torch.compile`."""

from typing import Any

import torch
from torch import Tensor

from hipdnn_core import CausalConv1dActivation, data_type_of

from .._python.causal_conv1d import plan_for
from .._python.errors import translated
from .._python.torch_graphs import device_and_stream

__all__ = ["causal_conv1d"]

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


@translated
def _launch(activation: str, **tensors: Tensor) -> None:
    x = tensors["x"]
    buffers = {uid: tensor.contiguous() for uid, tensor in enumerate(tensors.values())}
    sizes, dtype = (*x.shape, tensors["weight"].shape[1]), data_type_of(x.dtype)
    device, stream = device_and_stream(x.device)
    executable = plan_for(device, tuple(tensors), sizes, (dtype, dtype), _ACTIVATIONS[activation])
    executable.run(buffers, x.new_empty(executable.plan.workspace_size, dtype=torch.uint8), device, stream)


def _allocate_y(x: Tensor, weight: Tensor, bias: Tensor, activation: str) -> Tensor:
    return x.new_empty(x.shape)


def _allocate_gradients(dy: Tensor, x: Tensor, weight: Tensor, bias: Tensor, activation: str) -> list[Tensor]:
    return [tensor.new_empty(tensor.shape) for tensor in (x, weight, bias)]


@torch.library.custom_op("cudnn_compat::causal_conv1d", mutates_args=())
def _forward(x: Tensor, weight: Tensor, bias: Tensor, activation: str) -> Tensor:
    y = _allocate_y(x, weight, bias, activation)
    _launch(activation, x=x, weight=weight, bias=bias, y=y)
    return y


@torch.library.custom_op("cudnn_compat::causal_conv1d_backward", mutates_args=())
def _backward(dy: Tensor, x: Tensor, weight: Tensor, bias: Tensor, activation: str) -> list[Tensor]:
    dx, dweight, dbias = _allocate_gradients(dy, x, weight, bias, activation)
    _launch(activation, x=x, weight=weight, bias=bias, dy=dy, dx=dx, dweight=dweight, dbias=dbias)
    return [dx, dweight, dbias]


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    *tensors, ctx.activation = inputs
    ctx.save_for_backward(*tensors)


def _gradients(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
    return *_backward(dy, *ctx.saved_tensors, ctx.activation), None


_forward.register_fake(_allocate_y)
_backward.register_fake(_allocate_gradients)
_forward.register_autograd(_gradients, setup_context=_save)
