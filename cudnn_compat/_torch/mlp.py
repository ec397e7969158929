"""The gated feed-forward block of a transformer."""

from typing import Any

from torch import Tensor

from hipdnn_core import TensorAttributes
from hipdnn_core.internal import GraphModel

from .graphs import Tensors, add_node, add_pointwise, run_graph
from .operators import operator


def swiglu_mlp(x: Tensor, Wg: Tensor, Wu: Tensor, Wd: Tensor) -> Tensor:
    """(silu(x @ Wg.T) * (x @ Wu.T)) @ Wd.T, for x (..., H) and `nn.Linear` weights Wg, Wu (I, H) and Wd (H, I)."""
    if Wg.dim() != 2 or x.shape[-1:] != Wg.shape[1:] or Wu.shape != Wg.shape or Wd.shape != Wg.shape[::-1]:
        shapes = [tuple(array.shape) for array in (x, Wg, Wu, Wd)]
        raise ValueError(f"x, Wg, Wu and Wd must be (..., H), (I, H), (I, H) and (H, I), not {shapes}")
    if not (x.is_floating_point() and x.dtype == Wg.dtype == Wu.dtype == Wd.dtype):
        raise TypeError(f"x and the weights must have one float type, not {[a.dtype for a in (x, Wg, Wu, Wd)]}")
    return _forward(x.reshape(-1, x.shape[-1]), Wg, Wu, Wd)[0].reshape(x.shape)


def _matmul(
    graph: GraphModel, a: TensorAttributes, b: TensorAttributes, into: TensorAttributes | None = None
) -> TensorAttributes:
    return add_node(graph, "matmul", a=a, b=b, c=into)["c"]


def _declare_forward(graph: GraphModel, t: Tensors) -> None:
    gate = _matmul(graph, t["x"], t["wg_t"], t["gate"])
    up = _matmul(graph, t["x"], t["wu_t"], t["up"])
    hidden = add_pointwise(graph, "MUL", add_pointwise(graph, "SWISH_FWD", gate), up)
    _matmul(graph, hidden.set_data_type(gate.dtype), t["wd_t"], t["y"])


def _declare_backward(graph: GraphModel, t: Tensors) -> None:
    gate, up = t["gate"], t["up"]
    dhidden = _matmul(graph, t["dy"], t["wd"])
    active = add_pointwise(graph, "SWISH_FWD", gate)
    dactive = add_pointwise(graph, "MUL", dhidden, up)
    dgate = add_pointwise(graph, "SWISH_BWD", dactive, gate).set_data_type(gate.dtype)
    dup = add_pointwise(graph, "MUL", active, dhidden).set_data_type(gate.dtype)
    hidden = add_pointwise(graph, "MUL", active, up).set_data_type(gate.dtype)
    add_pointwise(graph, "ADD", _matmul(graph, dgate, t["wg"]), _matmul(graph, dup, t["wu"]), out_0=t["dx"])
    _matmul(graph, t["x_t"], dgate, t["dwg_t"])
    _matmul(graph, t["x_t"], dup, t["dwu_t"])
    _matmul(graph, t["dy_t"], hidden, t["dwd"])


def _allocate_results(x: Tensor, wg: Tensor, wu: Tensor, wd: Tensor) -> list[Tensor]:
    return [x.new_empty(x.shape[0], weight.shape[0]) for weight in (wd, wg, wu)]


def _allocate_gradients(dy: Tensor, gate: Tensor, up: Tensor, *inputs: Tensor) -> tuple[Tensor, ...]:
    return tuple(array.new_empty(array.shape) for array in inputs)


@operator("cudnn_compat::swiglu_mlp", _allocate_results)
def _forward(x: Tensor, wg: Tensor, wu: Tensor, wd: Tensor) -> list[Tensor]:
    y, gate, up = _allocate_results(x, wg, wu, wd)
    run_graph(_declare_forward, {"x": x, "wg_t": wg.T, "wu_t": wu.T, "wd_t": wd.T, "y": y, "gate": gate, "up": up})
    return [y, gate, up]


@operator("cudnn_compat::swiglu_mlp_backward", _allocate_gradients)
def _backward(
    dy: Tensor, gate: Tensor, up: Tensor, x: Tensor, wg: Tensor, wu: Tensor, wd: Tensor
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    dx, dwg, dwu, dwd = _allocate_gradients(dy, gate, up, x, wg, wu, wd)
    inputs = {"dy": dy, "dy_t": dy.T, "gate": gate, "up": up, "x_t": x.T, "wg": wg, "wu": wu, "wd": wd}
    run_graph(_declare_backward, {**inputs, "dx": dx, "dwg_t": dwg.T, "dwu_t": dwu.T, "dwd": dwd})
    return dx, dwg, dwu, dwd


def _save(ctx: Any, inputs: tuple[Tensor, ...], output: list[Tensor]) -> None:
    ctx.save_for_backward(*output[1:], *inputs)
    ctx.set_materialize_grads(False)  # nothing uses gate and up, and zeros for their gradients would be large


def _gradients(ctx: Any, doutputs: list[Tensor]) -> tuple[Tensor, ...]:
    return _backward(doutputs[0], *ctx.saved_tensors)


_forward.register_autograd(_gradients, setup_context=_save)
