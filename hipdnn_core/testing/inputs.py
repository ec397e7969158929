"""Seeded inputs for any graph. What an op reads as a length, an offset, an index or a variance is a valid one."""

import math
import os
import secrets
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from ..graph.layout import reach
from ..graph.model import OpGraph
from ..graph.node import Node
from ..graph.tensor import TensorAttributes
from ..graph.types import DataType
from ..ops import linear_attention
from ..ops.attention import Attention, describe
from ..ops.moe import routed_rows
from ..ops.resample import axes_of, indexes_window
from .memory import layout_of_values

_POSITIVE_PORTS = ("variance", "inv_rms", "descale_", "scale_", "sq_sum", "dropout_scale")
_POSITIVE_OPERANDS = {"LOG": "in_0", "SQRT": "in_0", "RSQRT": "in_0", "RECIPROCAL": "in_0", "POW": "in_0"} | {
    "DIV": "in_1",
    "MOD": "in_1",
}
_FIXED = {"epsilon": 1e-5, "momentum": 0.1, "accum_count": 64}
_KEY_SIDE = ("k", "v", "dk", "dv", "page_table_k", "page_table_v")


def global_test_seed() -> int:
    """HIPDNN_GLOBAL_TEST_SEED, which is 1 unless set, and may be RANDOM."""
    text = os.environ.get("HIPDNN_GLOBAL_TEST_SEED", "1")
    return secrets.randbits(32) if text.upper() == "RANDOM" else int(text)


def uniform(tensor: TensorAttributes, low: float, high: float, random: np.random.Generator) -> np.ndarray:
    """Values of the tensor's type from [low, high]; a type without a sign takes the part that it can hold."""
    dims, dtype = layout_of_values(tensor)[0], tensor.dtype
    if dtype in (DataType.BOOLEAN, DataType.UINT8, DataType.FP8_E8M0):
        low = max(low, high / 4 if dtype == DataType.FP8_E8M0 else 0)
    if dtype.is_integer:
        return random.integers(math.ceil(low), math.floor(high), dims, endpoint=True).astype(dtype.numpy)
    return random.uniform(low, high, dims).astype(dtype.numpy)


def seeded_inputs(graph: OpGraph, seed: int) -> dict[int, np.ndarray]:
    """By uid, for each input that has no value of its own: noise from [-1, 1] unless its port needs something else."""
    draw = _Draw(graph, seed)
    for node in graph.nodes:
        if rule := _RULES.get(node.op.name):
            rule(draw, node)
        for port, tensor in node.inputs.items():
            if port in _FIXED:
                draw.give(tensor, _FIXED[port])
            elif _must_be_positive(node, port):
                draw.give(tensor, uniform(tensor, 0.5, 1.5, draw.random))
    for tensor in graph.inputs:
        if tensor.get_uid() not in draw.values:
            draw.give(tensor, uniform(tensor, -1, 1, draw.random))
    return draw.values


class _Draw:
    def __init__(self, graph: OpGraph, seed: int) -> None:
        self.random = np.random.default_rng(seed)
        self.values: dict[int, np.ndarray] = {}
        self._open = {tensor for tensor in graph.inputs if tensor.value is None}

    def give(self, tensor: TensorAttributes | None, values: ArrayLike) -> None:
        """The first node to ask decides. The values are cut or repeated to the tensor's size."""
        if tensor is not None and tensor in self._open:
            self._open.remove(tensor)
            self.values[tensor.get_uid()] = np.resize(values, layout_of_values(tensor)[0]).astype(tensor.dtype.numpy)

    def indices(self, tensor: TensorAttributes | None, end: int) -> None:
        if tensor is not None:
            self.give(tensor, self.random.integers(0, max(end, 1), layout_of_values(tensor)[0]))


def _must_be_positive(node: Node, port: str) -> bool:
    if node.op.name == "pointwise":
        return _POSITIVE_OPERANDS.get(node.attr("operation").name) == port
    return any(part in port for part in _POSITIVE_PORTS)


def _lengths(draw: _Draw, node: Node, side: str, batch: int, longest: int) -> np.ndarray:
    if total := node.options.get(f"max_total_seq_len_{side}"):
        longest = min(longest, total // max(batch, 1))
    lengths = draw.random.integers(min(longest, 1), longest, batch, endpoint=True)
    given = node.get(f"seq_len_{side}")
    draw.give(given, lengths)
    draw.give(node.get(f"cu_seq_len_{side}"), np.cumsum([0, *lengths]))
    return draw.values[given.uid].ravel()[:batch] if given and given.uid in draw.values else lengths


def _ragged_offsets(size: Attention, port: str, tensor: TensorAttributes, lengths: np.ndarray) -> np.ndarray:
    is_table = port.startswith("page_table")
    dims, strides = (values if is_table else size.bhsd(values) for values in (tensor.dims, tensor.strides))
    counts = [dims[2]] * len(lengths) if is_table else lengths
    spans = [max(count * strides[2], reach((dims[1], count, dims[3]), strides[1:])[1]) for count in counts]
    return np.cumsum([0, *(-(-span // tensor.ragged_offset_multiplier) for span in spans)])


def _attention(draw: _Draw, node: Node) -> None:
    size = describe(node)
    if node["q"].ragged_offset and node["q"].ragged_offset is node["k"].ragged_offset:
        lengths = [_lengths(draw, node, "q", size.batch, min(size.queries, size.keys))] * 2
        draw.give(node.get("seq_len_kv"), lengths[0])
        draw.give(node.get("cu_seq_len_kv"), np.cumsum([0, *lengths[0]]))
    else:
        sides = ("q", size.queries), ("kv", size.keys)
        lengths = [_lengths(draw, node, side, size.batch, most) for side, most in sides]
    for port, tensor in (*node.inputs.items(), *node.outputs.items()):
        if tensor.ragged_offset is not None and port in node.op.ragged_ports:
            draw.give(tensor.ragged_offset, _ragged_offsets(size, port, tensor, lengths[port in _KEY_SIDE]))
    for port in "kv":
        draw.indices(node.get(f"page_table_{port}"), node[port].dims[0])
    draw.indices(node.get("block_mask"), 256)
    draw.indices(node.get("dropout_mask"), 2)
    draw.give(node.get("scale"), max(size.depth, 1) ** -0.5)
    if "stats" in node.inputs:  # as large as a true log-sum-exp, so that no probability overflows
        scale = size.depth**-0.5 if "scale" in node and size.depth else node.options.get("attn_scale_value", 1)
        least = math.log(max(size.keys, 1)) + abs(scale) * math.sqrt(size.depth)
        draw.give(node["stats"], uniform(node["stats"], least, least + 1, draw.random))


def _matmul(draw: _Draw, node: Node) -> None:
    for port, most in zip(("m_override", "k_override", "n_override"), (*node["a"].dims[-2:], node["b"].dims[-1])):
        draw.indices(node.get(port), most + 1)


def _grouped_matmul(draw: _Draw, node: Node) -> None:
    rows, offsets, top_k = routed_rows(node), node["first_token_offset"], node.options.get("top_k") or 1
    draw.give(offsets, [0, *np.sort(draw.random.integers(0, rows + 1, offsets.volume - 1))])
    if "token_ks" in node:  # no two rows may be scattered to one place
        places = draw.random.permutation(rows)
        draw.give(node.get("token_index"), places // top_k)
        draw.give(node["token_ks"], places % top_k)
    draw.indices(node.get("token_index"), node["token"].dims[1])


def _row_groups(draw: _Draw, node: Node) -> None:
    if offsets := node.get("group_offset"):
        rows = (node.get("in") or node["x"]).dims[1]
        draw.give(offsets, [0, *np.sort(draw.random.integers(0, rows + 1, offsets.volume - 1))])


def _resample_backward(draw: _Draw, node: Node) -> None:
    if index := node.get("index"):
        places = np.zeros(index.dims, np.int64)
        for axis, position in zip(axes_of(node), np.indices(index.dims, sparse=True)[2:]):
            start = position * axis.step + axis.shift
            tap = np.clip(start + draw.random.integers(0, axis.window, index.dims), 0, axis.in_size - 1)
            in_window = places * axis.window + np.clip(tap - start, 0, axis.window - 1)
            places = in_window if indexes_window(index) else places * axis.in_size + tap
        draw.give(index, places)


def _packed_sequences(draw: _Draw, node: Node, tokens: int) -> None:
    if offsets := node.get("cu_seqlens"):
        draw.give(offsets, [0, *np.sort(draw.random.integers(0, tokens + 1, max(offsets.volume - 2, 0))), tokens])
    if "state_indices" in node:
        draw.give(node["state_indices"], draw.random.permutation(node["initial_state"].dims[0]))


def _causal_conv1d(draw: _Draw, node: Node) -> None:
    _packed_sequences(draw, node, node["x"].dims[2])


def _linear_attention(draw: _Draw, node: Node) -> None:
    """Gates that decay, and keys and betas with which the state does not grow."""
    r = linear_attention.describe(node)
    _packed_sequences(draw, node, r.tokens)
    is_linear = r.option("gate_domain") is linear_attention.GateDomain.LINEAR
    longest = r.key_dim**-0.5
    ranges = {"g": (0.8, 1) if is_linear or not r.erases else (-0.2, 0), "a": (-0.2, 0), "k": (-longest, longest)}
    for port, (low, high) in (ranges | {"beta": (0, 1)}).items():
        if port in node:
            draw.give(node[port], uniform(node[port], low, high, draw.random))


_RULES: dict[str, Callable[[_Draw, Node], None]] = {
    "sdpa": _attention,
    "sdpa_backward": _attention,
    "matmul": _matmul,
    "causal_conv1d": _causal_conv1d,
    "causal_conv1d_backward": _causal_conv1d,
    "moe_grouped_matmul": _grouped_matmul,
    "moe_grouped_matmul_bwd": _grouped_matmul,
    "reduction": _row_groups,
    "block_scale_quantize": _row_groups,
    "resample_backward": _resample_backward,
    **{op.name: _linear_attention for op in linear_attention.LINEAR_ATTENTION_OPS},
}
