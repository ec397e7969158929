"""Causal conv1d and its gradients."""

from dataclasses import replace

from .....graph.layout import Shape, packed_strides, stride_order
from .....graph.node import Node
from .....graph.types import DataType
from .....ops.causal_conv1d import (
    CausalConv1dActivation,
    causal_conv1d,
    causal_conv1d_backward,
    sequence_count,
    state_dims,
)
from ...codegen.accessors import Space
from ...configs.causal_conv1d import CausalConvConfig, CausalConvProblem, causal_conv_config
from ...fusion.planner import Planner, lowers
from ...ir.expressions import Epilogue, Expr, apply, load
from ...ir.launch import Fused, Record
from ...ir.primitives import Op
from ...ir.scalars import cdiv, extent, power_of_two, size
from ...ir.views import temporary
from ..linear_attention.gates import reshaped
from ..linear_attention.steps import Arguments, Kernel, define_sum, offsets_reader, slot_count
from ..sequences import entry, per_sequence

_KERNELS = "causal_conv1d.kernels"


def _space(dims: Shape) -> Space:
    return Space(dims, [0], [1], [2], uniform=1)


class _Signal:
    """A node's inputs as the kernels read them. Everything is read before the first step is added."""

    def __init__(self, node: Node, planner: Planner) -> None:
        self.node, self.planner, self.dims = node, planner, node["x"].dims
        batch, channels, length = self.dims
        is_double = any(tensor.dtype == DataType.DOUBLE for tensor in node.inputs.values())
        self.dtype = DataType.DOUBLE if is_double else DataType.FLOAT
        self.has_silu = node.attr("activation") == CausalConv1dActivation.SILU
        self.values = {port: planner.read(tensor).to(self.dtype) for port, tensor in node.inputs.items()}
        self.order, self.state_dims = stride_order(self.dims, node["x"].strides), state_dims(node)
        self.width, sequences = int(node["weight"].dims[1]), sequence_count(node)
        problem = CausalConvProblem(
            batch * length, sequences, channels, int(self.state_dims[2]), "cu_seqlens" in node, self.order[-1] == 1
        )
        self.config = causal_conv_config(problem)
        fields = {
            "rows": size(length),
            "sequences": size(sequences),
            "channels": extent(channels),
            "count": size(self.state_dims[0]),
            "x": self.reader("x"),
            "weight": Space(node["weight"].dims, [0], [1]).reader(self.values["weight"]),
            "state": self.reader("initial_state"),
            "WIDTH": self.width,
            "STATE_LENGTH": problem.state_length,
            "PADDED_STATE_LENGTH": power_of_two(problem.state_length),
            "TYPE": self.dtype,
        }
        self.slots = batch * max(cdiv(length, self.config.m), 1)
        if "cu_seqlens" in node:
            fields["offsets"] = offsets_reader(planner, node["cu_seqlens"])
            self.slots = slot_count(length, sequences, self.config.m)
        if "state_indices" in node:
            fields["indices"] = per_sequence(entry(planner, node["state_indices"]))
        self._record = Record(f"{_KERNELS}.Signal", fields)

    def reader(self, port: str) -> Fused | None:
        return _space(self.node[port].dims).reader(self.values[port]) if port in self.values else None

    def before_activation(self) -> tuple[Epilogue, Expr]:
        """The kernel's sum with the bias, for a mapper."""
        epilogue, channels = Epilogue(self.dims), self.dims[1]
        z = epilogue.result(self.dtype)
        return epilogue, z + reshaped(self.values["bias"], (channels,), (channels, 1)) if "bias" in self.node else z

    def add(self, kernel: str, arguments: Arguments, **results: Shape | None) -> dict[str, Expr]:
        """Add a step that has a writer for each of these results that has dims."""
        epilogues = {name: Epilogue(dims) for name, dims in results.items() if dims}

        def describe(config: CausalConvConfig) -> tuple[int, Arguments]:
            writers = dict.fromkeys(results) | {name: _space(e.dims).writer(e) for name, e in epilogues.items()}
            tiles = {"BM": config.m, "BN": config.n}
            return self.slots * cdiv(self.dims[1], config.n), {"s": self._record, **arguments, **writers, **tiles}

        step = Kernel(f"{_KERNELS}.{kernel}", self.config, describe)
        self.planner.add(step, *epilogues.values(), writes=[arguments["sums"]] if "sums" in arguments else ())
        return {name: epilogue.result(self.dtype) for name, epilogue in epilogues.items()}


@lowers(causal_conv1d)
def _forward(node: Node, planner: Planner) -> None:
    s = _Signal(node, planner)
    epilogue, z = s.before_activation()
    activate = _space(s.dims).mapper(epilogue, apply(Op.TIMES_SIGMOID, z, z) if s.has_silu else z)
    results = s.add(
        "causal_conv1d", {"activate": activate}, y=s.dims, final=s.state_dims if "final_state" in node else None
    )
    planner.define(node["y"], results["y"])
    if "final_state" in node:
        planner.define(node["final_state"], results["final"])


@lowers(causal_conv1d_backward)
def _backward(node: Node, planner: Planner) -> None:
    s = _Signal(node, planner)
    (epilogue, z), dz = s.before_activation(), s.values["dy"]
    slope = _space(s.dims).mapper(epilogue, dz * apply(Op.SWISH_SLOPE, z) if s.has_silu else dz)
    sums = temporary((s.slots, s.width + 1, s.dims[1]), s.dtype)
    results = s.add("causal_conv1d_wgrad", {"slope": slope, "sums": sums}, dz=s.dims if s.has_silu else None)
    if s.has_silu:
        planner.store(results["dz"], kept := temporary(s.dims, s.dtype, packed_strides(s.dims, s.order)))
        dz = load(kept)
    gradients = s.add(
        "causal_conv1d_dgrad",
        {"dz": _space(s.dims).reader(dz), "d_final": s.reader("d_final_state")},
        dx=s.dims,
        d_initial=s.state_dims if "d_initial_state" in node else None,
    )
    planner.define(node["dx"], gradients["dx"])
    if "d_initial_state" in node:
        planner.define(node["d_initial_state"], gradients["d_initial"])
    for port, first, count in (("dweight", 0, s.width), ("dbias", s.width, 1)):
        shares = replace(sums, dims=(s.slots, count, s.dims[1]), offset=first * s.dims[1])
        define_sum(planner, node.get(port), load(shares), shares.dims, is_transposed=True)
