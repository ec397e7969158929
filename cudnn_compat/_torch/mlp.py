"""The gated feed-forward blocks of transformers."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor

from hipdnn_core import TensorAttributes
from hipdnn_core.internal import GraphModel

from .graphs import Tensors, add_node, add_pointwise, run_graph
from .operators import operator


def swiglu_mlp(x: Tensor, Wg: Tensor, Wu: Tensor, Wd: Tensor) -> Tensor:
    """(silu(x @ Wg.T) * (x @ Wu.T)) @ Wd.T, for x (..., H) and `nn.Linear` weights Wg, Wu (I, H) and Wd (H, I)."""
    return _gated_mlp(x, Wg, Wu, Wd, None)


def situ_mlp(x: Tensor, Wg: Tensor, Wu: Tensor, Wd: Tensor, *, beta: float = 4.0, linear_beta: float = 25.0) -> Tensor:
    """`swiglu_mlp` with the branches beta tanh(gate / beta) sigmoid(gate) and linear_beta tanh(up / linear_beta)."""
    if not (0 < beta < math.inf and 0 < linear_beta < math.inf):
        raise ValueError(f"beta and linear_beta must be positive and finite, not {beta} and {linear_beta}")
    return _gated_mlp(x, Wg, Wu, Wd, [beta, linear_beta])


def _gated_mlp(x: Tensor, Wg: Tensor, Wu: Tensor, Wd: Tensor, bounds: Sequence[float] | None) -> Tensor:
    if Wg.dim() != 2 or x.shape[-1:] != Wg.shape[1:] or Wu.shape != Wg.shape or Wd.shape != Wg.shape[::-1]:
        shapes = [tuple(array.shape) for array in (x, Wg, Wu, Wd)]
        raise ValueError(f"x, Wg, Wu and Wd must be (..., H), (I, H), (I, H) and (H, I), not {shapes}")
    if not (x.is_floating_point() and x.dtype == Wg.dtype == Wu.dtype == Wd.dtype):
        raise TypeError(f"x and the weights must have one float type, not {[a.dtype for a in (x, Wg, Wu, Wd)]}")
    return _forward(x.reshape(-1, x.shape[-1]), Wg, Wu, Wd, bounds)[0].reshape(x.shape)


def _matmul(
    graph: GraphModel, a: TensorAttributes, b: TensorAttributes, into: TensorAttributes | None = None
) -> TensorAttributes:
    return add_node(graph, "matmul", a=a, b=b, c=into)["c"]


def _scaled(graph: GraphModel, value: TensorAttributes, factor: float) -> TensorAttributes:
    return add_pointwise(graph, "MUL", value, TensorAttributes(np.float64(factor)))


class _Branches:
    """The two factors of the hidden layer, and their gradients. `bounds` are SiTU's; without them it is SwiGLU."""

    def __init__(self, graph: GraphModel, t: Tensors, bounds: Sequence[float]) -> None:
        self._graph, self._gate, self._is_bounded = graph, t["gate"], bool(bounds)
        if not bounds:
            self.active = add_pointwise(graph, "SWISH_FWD", t["gate"])
            self.linear = t["up"]
            return
        self._small_gate = _scaled(graph, t["gate"], 1 / bounds[0])
        self._small_up = _scaled(graph, t["up"], 1 / bounds[1])
        self._bounded_gate = _scaled(graph, add_pointwise(graph, "TANH_FWD", self._small_gate), bounds[0])
        self._sigmoid = add_pointwise(graph, "SIGMOID_FWD", t["gate"])
        self.active = add_pointwise(graph, "MUL", self._bounded_gate, self._sigmoid)
        self.linear = _scaled(graph, add_pointwise(graph, "TANH_FWD", self._small_up), bounds[1])

    def hidden(self) -> TensorAttributes:
        return add_pointwise(self._graph, "MUL", self.active, self.linear).set_data_type(self._gate.dtype)

    def gradients(self, dhidden: TensorAttributes) -> tuple[TensorAttributes, TensorAttributes]:
        """Of gate and up."""
        graph = self._graph
        dactive = add_pointwise(graph, "MUL", dhidden, self.linear)
        dup = add_pointwise(graph, "MUL", self.active, dhidden)
        if self._is_bounded:
            dbounded = add_pointwise(graph, "MUL", dactive, self._sigmoid)
            dsigmoid = add_pointwise(graph, "MUL", dactive, self._bounded_gate)
            by_tanh = add_pointwise(graph, "TANH_BWD", dbounded, self._small_gate)
            dgate = add_pointwise(graph, "ADD", by_tanh, add_pointwise(graph, "SIGMOID_BWD", dsigmoid, self._gate))
            dup = add_pointwise(graph, "TANH_BWD", dup, self._small_up)
        else:
            dgate = add_pointwise(graph, "SWISH_BWD", dactive, self._gate)
        return dgate.set_data_type(self._gate.dtype), dup.set_data_type(self._gate.dtype)


def _declare_forward(graph: GraphModel, t: Tensors, bounds: Sequence[float]) -> None:
    _matmul(graph, t["x"], t["wg_t"], t["gate"])
    _matmul(graph, t["x"], t["wu_t"], t["up"])
    _matmul(graph, _Branches(graph, t, bounds).hidden(), t["wd_t"], t["y"])


def _declare_backward(graph: GraphModel, t: Tensors, bounds: Sequence[float]) -> None:
    dhidden = _matmul(graph, t["dy"], t["wd"])
    branches = _Branches(graph, t, bounds)
    dgate, dup = branches.gradients(dhidden)
    hidden = branches.hidden()
    add_pointwise(graph, "ADD", _matmul(graph, dgate, t["wg"]), _matmul(graph, dup, t["wu"]), out_0=t["dx"])
    _matmul(graph, t["x_t"], dgate, t["dwg_t"])
    _matmul(graph, t["x_t"], dup, t["dwu_t"])
    _matmul(graph, t["dy_t"], hidden, t["dwd"])


def _allocate_results(x: Tensor, wg: Tensor, wu: Tensor, wd: Tensor, bounds: object = None) -> list[Tensor]:
    return [x.new_empty(x.shape[0], weight.shape[0]) for weight in (wd, wg, wu)]


def _allocate_gradients(bounds: object, dy: Tensor, gate: Tensor, up: Tensor, *inputs: Tensor) -> tuple[Tensor, ...]:
    return tuple(array.new_empty(array.shape) for array in inputs)


@operator("cudnn_compat::swiglu_mlp", _allocate_results)
def _forward(x: Tensor, wg: Tensor, wu: Tensor, wd: Tensor, bounds: Sequence[float] | None = None) -> list[Tensor]:
    y, gate, up = _allocate_results(x, wg, wu, wd)
    tensors = {"x": x, "wg_t": wg.T, "wu_t": wu.T, "wd_t": wd.T, "y": y, "gate": gate, "up": up}
    run_graph(_declare_forward, tensors, bounds=tuple(bounds or ()))
    return [y, gate, up]


@operator("cudnn_compat::swiglu_mlp_backward", _allocate_gradients)
def _backward(
    bounds: Sequence[float] | None, dy: Tensor, gate: Tensor, up: Tensor, x: Tensor, wg: Tensor, wu: Tensor, wd: Tensor
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    dx, dwg, dwu, dwd = _allocate_gradients(bounds, dy, gate, up, x, wg, wu, wd)
    inputs = {"dy": dy, "dy_t": dy.T, "gate": gate, "up": up, "x_t": x.T, "wg": wg, "wu": wu, "wd": wd}
    outputs = {"dx": dx, "dwg_t": dwg.T, "dwu_t": dwu.T, "dwd": dwd}
    run_graph(_declare_backward, inputs | outputs, bounds=tuple(bounds or ()))
    return dx, dwg, dwu, dwd


def _save(ctx: Any, inputs: tuple[Any, ...], output: list[Tensor]) -> None:
    *arrays, ctx.bounds = inputs
    ctx.save_for_backward(*output[1:], *arrays)
    ctx.set_materialize_grads(False)  # nothing uses gate and up, and zeros for their gradients would be large


def _gradients(ctx: Any, doutputs: list[Tensor]) -> tuple[Tensor | None, ...]:
    gradients = *_backward(ctx.bounds, doutputs[0], *ctx.saved_tensors), None
    return gradients[: len(ctx.needs_input_grad)]  # the dispatcher drops a last argument that has its default


_forward.register_autograd(_gradients, setup_context=_save)
