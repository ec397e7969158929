"""Layer norm and RMS norm over the last dims."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor

from hipdnn_core import NormFwdPhase, TensorAttributes
from hipdnn_core.internal import GraphModel

from .graphs import Tensors, add_node, run_graph, run_op, wide_type
from .operators import operator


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
    y = forward(rows, weight.reshape(1, -1), None if bias is None else bias.reshape(1, -1), eps, centered)[0]
    return y.reshape(x.shape)


def _declare_forward(graph: GraphModel, tensors: Tensors, op: str, eps: float) -> None:
    add_node(graph, op, **tensors, epsilon=TensorAttributes(np.float64(eps)), forward_phase=NormFwdPhase.TRAINING)


def _op_and_stats(mean: Tensor | None, inverse: Tensor) -> tuple[str, dict[str, Tensor]]:
    """The core's name for the norm, and its statistics by port. `inverse` is one over the deviation."""
    return ("rmsnorm", {"inv_rms": inverse}) if mean is None else ("layernorm", {"mean": mean, "inv_variance": inverse})


def _allocate_results(x: Tensor, scale: Tensor, bias: Tensor | None, eps: float, centered: bool) -> list[Tensor]:
    """y, the mean if there is one, and the inverse deviation."""
    stats = [x.new_empty(x.shape[0], 1, dtype=wide_type(x.dtype)) for _ in range(1 + centered)]
    return [x.new_empty(x.shape), *stats]


def _allocate_gradients(dy: Tensor, x: Tensor, scale: Tensor, *stats: Tensor | None) -> tuple[Tensor, ...]:
    return x.new_empty(x.shape), *(x.new_empty(scale.shape, dtype=wide_type(x.dtype)) for _ in range(2))


@operator("cudnn_compat::norm", _allocate_results)
def forward(x: Tensor, scale: Tensor, bias: Tensor | None, eps: float, centered: bool) -> list[Tensor]:
    results = _allocate_results(x, scale, bias, eps, centered)
    op, stats = _op_and_stats(results[1] if centered else None, results[-1])
    run_graph(_declare_forward, {"x": x, "scale": scale, "bias": bias, "y": results[0], **stats}, op=op, eps=eps)
    return results


@operator("cudnn_compat::norm_backward", _allocate_gradients)
def backward(
    dy: Tensor, x: Tensor, scale: Tensor, mean: Tensor | None, inverse: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    dx, dscale, dbias = _allocate_gradients(dy, x, scale)
    op, stats = _op_and_stats(mean, inverse)
    run_op(f"{op}_backward", {"dy": dy, "x": x, "scale": scale, **stats, "dx": dx, "dscale": dscale, "dbias": dbias})
    return dx, dscale, dbias


def _save(ctx: Any, inputs: tuple[Any, ...], output: list[Tensor]) -> None:
    x, scale, bias, _, centered = inputs
    ctx.save_for_backward(x, scale, output[1] if centered else None, output[-1])
    ctx.mark_non_differentiable(*output[1:])
    ctx.has_bias = bias is not None


def _gradients(ctx: Any, doutputs: list[Tensor]) -> tuple[Tensor | None, ...]:
    dx, dscale, dbias = backward(doutputs[0], *ctx.saved_tensors)
    return dx, dscale, dbias if ctx.has_bias else None, None, None


forward.register_autograd(_gradients, setup_context=_save)
