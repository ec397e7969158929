"""Layer norm and RMS norm over the last dims."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..._python.enums import norm_forward_phase
from ..._python.pygraph import pygraph
from ..._python.tensors import tensor
from ..._python.torch_graphs import GraphCache, wide_type

__all__ = ["layer_norm", "rms_norm"]


def layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """As `torch.nn.functional.layer_norm`."""
    shape = tuple(normalized_shape)
    return _normalize(input, shape, input.new_ones(shape) if weight is None else weight, bias, eps, centered=True)


def rms_norm(input: Tensor, weight: Tensor, bias: Tensor | None = None, eps: float = 1e-5) -> Tensor:
    """Divide by the root of eps plus the mean square along the last dim, multiply by weight and add bias."""
    if weight is None:
        raise ValueError("rms_norm needs a weight")
    return _normalize(input, tuple(input.shape[-1:]), weight, bias, eps, centered=False)


def _normalize(
    x: Tensor, shape: tuple[int, ...], weight: Tensor, bias: Tensor | None, eps: float, centered: bool
) -> Tensor:
    if not shape or tuple(x.shape[-len(shape) :]) != shape:
        raise ValueError(f"the last dims of input {tuple(x.shape)} must be the normalized ones, {shape}")
    if not x.is_floating_point():
        raise TypeError(f"input must be of a floating-point type, not {x.dtype}")
    for name, parameter in (("weight", weight), ("bias", bias)):
        if parameter is not None and (tuple(parameter.shape) != shape or parameter.device != x.device):
            raise ValueError(f"{name} must be {shape} on {x.device}, not {parameter.shape} on {parameter.device}")
    rows = x.reshape(math.prod(x.shape[: -len(shape)]), weight.numel())
    y = _forward(rows, weight.reshape(1, -1), None if bias is None else bias.reshape(1, -1), eps, centered)[0]
    return y.reshape(x.shape)


def _declare_forward(
    graph: pygraph, x: tensor, scale: tensor, eps: float, centered: bool, bias: tensor | None = None
) -> Sequence[tensor | None]:
    norm = graph.layernorm if centered else graph.rmsnorm
    return norm(norm_forward_phase.TRAINING, x, scale, bias, tensor(np.float64(eps)))


def _declare_backward(
    graph: pygraph, dy: tensor, x: tensor, scale: tensor, inv_deviation: tensor, mean: tensor | None = None
) -> Sequence[tensor | None]:
    if mean is None:
        return graph.rmsnorm_backward(dy, x, scale, inv_deviation, has_dbias=True)
    return graph.layernorm_backward(dy, x, scale, mean, inv_deviation)


_norms, _norm_gradients = GraphCache(_declare_forward), GraphCache(_declare_backward)


def _allocate_results(x: Tensor, scale: Tensor, bias: Tensor | None, eps: float, centered: bool) -> list[Tensor]:
    """y, the mean if there is one, and the inverse deviation."""
    return [x.new_empty(x.shape), *(x.new_empty(x.shape[0], 1, dtype=wide_type(x)) for _ in range(1 + centered))]


def _allocate_gradients(dy: Tensor, x: Tensor, scale: Tensor, stats: list[Tensor]) -> list[Tensor]:
    return [x.new_empty(x.shape), *(x.new_empty(scale.shape, dtype=wide_type(x)) for _ in range(2))]


@torch.library.custom_op("cudnn_compat::norm", mutates_args=())
def _forward(x: Tensor, scale: Tensor, bias: Tensor | None, eps: float, centered: bool) -> list[Tensor]:
    results = _allocate_results(x, scale, bias, eps, centered)
    _norms.run({"x": x, "scale": scale, "bias": bias}, results, eps=eps, centered=centered)
    return results


@torch.library.custom_op("cudnn_compat::norm_backward", mutates_args=())
def _backward(dy: Tensor, x: Tensor, scale: Tensor, stats: list[Tensor]) -> list[Tensor]:
    gradients = _allocate_gradients(dy, x, scale, stats)
    saved = dict(zip(("inv_deviation", "mean"), stats[::-1]))
    _norm_gradients.run({"dy": dy, "x": x, "scale": scale, **saved}, gradients)
    return gradients


def _save(ctx: Any, inputs: tuple[Any, ...], output: list[Tensor]) -> None:
    ctx.save_for_backward(*inputs[:2], *output[1:])
    ctx.has_bias = inputs[2] is not None


def _gradients(ctx: Any, doutputs: list[Tensor]) -> tuple[Tensor | None, ...]:
    x, scale, *stats = ctx.saved_tensors
    dx, dscale, dbias = _backward(doutputs[0], x, scale, stats)
    return dx, dscale, dbias if ctx.has_bias else None, None, None


_forward.register_fake(_allocate_results)
_backward.register_fake(_allocate_gradients)
_forward.register_autograd(_gradients, setup_context=_save)
