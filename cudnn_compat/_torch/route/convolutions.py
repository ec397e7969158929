"""Kernels for `torch.cudnn_convolution` and its kin. The gradients of the first two stay torch's."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from hipdnn_core import TensorAttributes
from hipdnn_core.internal import GraphModel

from ..graphs import Tensors, add_node, add_pointwise, run_graph, run_op

Sizes = Sequence[int]

_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


def convolution(
    x: Tensor, w: Tensor, padding: Sizes, stride: Sizes, dilation: Sizes, groups: int, *flags: bool
) -> Tensor:
    return _convolve(x, w, None, None, None, stride, padding, dilation, groups, False, _allows_tf32(*flags))


def convolution_out(*arguments: Any, out: Tensor) -> Tensor:
    y = convolution(*arguments)
    return out.resize_(y.shape).copy_(y)


def convolution_relu(x: Tensor, w: Tensor, bias: Tensor | None, *window_and_groups: Any) -> Tensor:
    return convolution_add_relu(x, w, None, None, bias, *window_and_groups)


def convolution_add_relu(
    x: Tensor,
    w: Tensor,
    z: Tensor | None,
    alpha: float | None,
    bias: Tensor | None,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    groups: int,
) -> Tensor:
    allow_tf32 = torch.backends.cudnn.conv.fp32_precision == "tf32"
    return _convolve(x, w, z, alpha, bias, stride, padding, dilation, groups, True, allow_tf32)


def _allows_tf32(benchmark: bool, deterministic: bool, allow_tf32: bool) -> bool:
    """The other flags change nothing: nothing is timed, and results always repeat."""
    return allow_tf32


def _convolve(
    x: Tensor,
    w: Tensor,
    z: Tensor | None,
    alpha: float | None,
    bias: Tensor | None,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    groups: int,
    relu: bool,
    allow_tf32: bool,
) -> Tensor:
    """conv(x, w) + alpha * z + bias, and perhaps its ReLU."""
    window = _window(x, w, stride, padding, dilation)
    if x.shape[1] != groups * w.shape[1]:
        raise RuntimeError(f"weight {tuple(w.shape)} in {groups} groups does not take the {x.shape[1]} input channels")
    sizes = zip(x.shape[2:], window["pre_padding"], _spans(w, window), window["stride"])
    y = _allocate(x, w, w.shape[0], [(size + 2 * pad - span) // step + 1 for size, pad, span, step in sizes])
    if bias is not None:
        if bias.shape != w.shape[:1]:
            raise RuntimeError(f"bias must have one entry for each of {w.shape[0]} filters, not {tuple(bias.shape)}")
        bias = bias.view(1, -1, *[1] * (x.dim() - 2))
    if not x.is_meta:
        tensors = {"x": x, "w": w, "z": z, "bias": bias, "y": y}
        alpha = 1.0 if alpha is None else float(alpha)
        run_graph(_declare, tensors, alpha=alpha, relu=relu, allow_tf32=allow_tf32, **window)
    return y


def convolution_transpose(
    x: Tensor,
    w: Tensor,
    padding: Sizes,
    output_padding: Sizes,
    stride: Sizes,
    dilation: Sizes,
    groups: int,
    *flags: bool,
) -> Tensor:
    window = _window(x, w, stride, padding, dilation)
    if x.shape[1] != w.shape[0]:
        raise RuntimeError(f"weight {tuple(w.shape)} does not take the {x.shape[1]} input channels")
    extra = _per_axis("output_padding", output_padding, x)
    sizes = zip(x.shape[2:], window["pre_padding"], _spans(w, window), window["stride"], extra)
    grown = [(size - 1) * step - 2 * pad + span + more for size, pad, span, step, more in sizes]
    y = _allocate(x, w, groups * w.shape[1], grown)
    if not x.is_meta:
        run_op("conv_dgrad", {"dy": x, "w": w, "dx": y}, allow_tf32=_allows_tf32(*flags), **window)
    return y


def _declare(graph: GraphModel, t: Tensors, alpha: float, relu: bool, **window: Sizes) -> None:
    value = add_node(graph, "conv_fprop", x=t["x"], w=t["w"], y=None if relu else t["y"], **window)["y"]
    if "z" in t:
        value = add_pointwise(graph, "ADD", value, add_pointwise(graph, "MUL", t["z"], TensorAttributes(alpha)))
    if "bias" in t:
        value = add_pointwise(graph, "ADD", value, t["bias"])
    if relu:
        add_pointwise(graph, "RELU_FWD", value, out_0=t["y"])


def _window(x: Tensor, w: Tensor, stride: Sizes, padding: Sizes, dilation: Sizes) -> dict[str, Any]:
    """The core's attributes."""
    if x.dim() < 3 or x.dim() != w.dim() or x.dtype != w.dtype:
        operands = f"{x.dtype} {tuple(x.shape)} and {w.dtype} {tuple(w.shape)}"
        raise RuntimeError(f"input and weight must have one dtype and one rank of at least 3, but are {operands}")
    if min(stride, default=1) < 1:
        raise RuntimeError(f"each stride must be at least 1, but they are {list(stride)}")
    return {
        "pre_padding": _per_axis("padding", padding, x),
        "post_padding": _per_axis("padding", padding, x),
        "stride": _per_axis("stride", stride, x),
        "dilation": _per_axis("dilation", dilation, x),
    }


def _per_axis(name: str, values: Sizes, x: Tensor) -> tuple[int, ...]:
    axes = x.dim() - 2
    if len(values) not in (1, axes):
        raise RuntimeError(f"{name} is {list(values)}, but input {tuple(x.shape)} has {axes} spatial dims")
    return tuple(values) * (axes // len(values))


def _spans(w: Tensor, window: dict[str, Any]) -> list[int]:
    return [dilation * (taps - 1) + 1 for taps, dilation in zip(w.shape[2:], window["dilation"])]


def _allocate(x: Tensor, w: Tensor, channels: int, sizes: Sizes) -> Tensor:
    """Channels-last if either operand is, as in torch."""
    if min(sizes) < 1:
        raise RuntimeError(f"input {tuple(x.shape)} and weight {tuple(w.shape)} give an output of size {sizes}")
    layout = _CHANNELS_LAST.get(x.dim(), torch.contiguous_format)
    if not any(array.is_contiguous(memory_format=layout) and not array.is_contiguous() for array in (x, w)):
        layout = torch.contiguous_format
    return torch.empty((x.shape[0], channels, *sizes), dtype=x.dtype, device=x.device, memory_format=layout)
