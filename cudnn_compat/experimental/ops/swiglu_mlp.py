"""The gated feed-forward block of a transformer."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..._python.pygraph import pygraph
from ..._python.tensors import tensor
from ..._python.torch_graphs import GraphCache

__all__ = ["swiglu_mlp"]


def swiglu_mlp(x: Tensor, Wg: Tensor, Wu: Tensor, Wd: Tensor) -> Tensor:
    """(silu(x @ Wg.T) * (x @ Wu.T)) @ Wd.T, for x (..., H) and `nn.Linear` weights Wg, Wu (I, H) and Wd (H, I)."""
    if Wg.dim() != 2 or x.shape[-1:] != Wg.shape[1:] or Wu.shape != Wg.shape or Wd.shape != Wg.shape[::-1]:
        shapes = [tuple(array.shape) for array in (x, Wg, Wu, Wd)]
        raise ValueError(f"x, Wg, Wu and Wd must be (..., H), (I, H), (I, H) and (H, I), not {shapes}")
    if not (x.is_floating_point() and x.dtype == Wg.dtype == Wu.dtype == Wd.dtype):
        raise TypeError(f"x and the weights must have one float type, not {[a.dtype for a in (x, Wg, Wu, Wd)]}")
    return _forward(x.reshape(-1, x.shape[-1]), Wg, Wu, Wd)[0].reshape(x.shape)


def _declare_forward(graph: pygraph, x: tensor, wg_t: tensor, wu_t: tensor, wd_t: tensor) -> Sequence[tensor]:
    gate, up = graph.matmul(x, wg_t), graph.matmul(x, wu_t)
    hidden = graph.mul(graph.swish(gate), up).set_data_type(x.dtype)
    return graph.matmul(hidden, wd_t), gate, up


def _declare_backward(graph: pygraph, gate: tensor, up: tensor, **t: tensor) -> Sequence[tensor]:
    """dx, the transposes of dWg and dWu, and dWd."""
    dhidden, active = graph.matmul(t["dy"], t["wd"]), graph.swish(gate)
    dgate = graph.swish_backward(graph.mul(dhidden, up), gate).set_data_type(gate.dtype)
    dup, hidden = (graph.mul(active, other).set_data_type(gate.dtype) for other in (dhidden, up))
    dx = graph.add(graph.matmul(dgate, t["wg"]), graph.matmul(dup, t["wu"]))
    return dx, graph.matmul(t["x_t"], dgate), graph.matmul(t["x_t"], dup), graph.matmul(t["dy_t"], hidden)


_blocks, _block_gradients = GraphCache(_declare_forward), GraphCache(_declare_backward)


def _allocate_results(x: Tensor, wg: Tensor, wu: Tensor, wd: Tensor) -> list[Tensor]:
    return [x.new_empty(x.shape[0], weight.shape[0]) for weight in (wd, wg, wu)]


def _allocate_gradients(dy: Tensor, gate: Tensor, up: Tensor, *inputs: Tensor) -> list[Tensor]:
    return [array.new_empty(array.shape) for array in inputs]


@torch.library.custom_op("cudnn_compat::swiglu_mlp", mutates_args=())
def _forward(x: Tensor, wg: Tensor, wu: Tensor, wd: Tensor) -> list[Tensor]:
    results = _allocate_results(x, wg, wu, wd)
    _blocks.run({"x": x, "wg_t": wg.T, "wu_t": wu.T, "wd_t": wd.T}, results)
    return results


@torch.library.custom_op("cudnn_compat::swiglu_mlp_backward", mutates_args=())
def _backward(dy: Tensor, gate: Tensor, up: Tensor, x: Tensor, wg: Tensor, wu: Tensor, wd: Tensor) -> list[Tensor]:
    dx, dwg, dwu, dwd = _allocate_gradients(dy, gate, up, x, wg, wu, wd)
    inputs = {"dy": dy, "dy_t": dy.T, "gate": gate, "up": up, "x_t": x.T, "wg": wg, "wu": wu, "wd": wd}
    _block_gradients.run(inputs, (dx, dwg.T, dwu.T, dwd))
    return [dx, dwg, dwu, dwd]


def _save(ctx: Any, inputs: tuple[Tensor, ...], output: list[Tensor]) -> None:
    ctx.save_for_backward(*output[1:], *inputs)
    ctx.set_materialize_grads(False)  # nothing uses gate and up, and zeros for their gradients would be large


def _gradients(ctx: Any, doutputs: list[Tensor]) -> tuple[Tensor, ...]:
    return tuple(_backward(doutputs[0], *ctx.saved_tensors))


_forward.register_fake(_allocate_results)
_backward.register_fake(_allocate_gradients)
_forward.register_autograd(_gradients, setup_context=_save)
