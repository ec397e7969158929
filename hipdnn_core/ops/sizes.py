"""Which axes of a graph are batches and lengths, and what the graph would be at other ones.

The ops say which: see `_seeds`. From there a size spreads to the axes of other nodes that must equal it. All other
dims, such as heads, channels and a GEMM's N, belong to the model and stay.
"""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from enum import StrEnum
from functools import cached_property
from itertools import pairwise
from math import gcd
from typing import NamedTuple

from ..graph.errors import GraphError
from ..graph.layout import Shape
from ..graph.model import OpGraph
from ..graph.node import Node
from ..graph.tensor import DEFAULT_ALIGNMENT, TensorAttributes
from ..graph.validation import revise
from . import linear_attention
from .attention import MASK_TILE, describe
from .causal_conv1d import sequence_count
from .quantization import TILE_ROWS

Axis = tuple[TensorAttributes, int]


class Size(StrEnum):
    BATCH = "batch"
    LENGTH = "length"
    KEYS = "keys"
    ROWS = "rows"
    """Of a GEMM or a norm: a length, or a batch times a length."""


Sizes = Mapping[Size, int]


class _Dim(NamedTuple):
    """How a dim follows a size: it counts blocks, as a page table does, or has spare entries, as offsets do."""

    size: Size
    block: int = 1
    spare: int = 0
    times: int = 1
    least: int = 0

    def at(self, sizes: Sizes) -> int:
        return max(-(-sizes[self.size] // self.block) * self.times + self.spare, self.least)


class _Stride(NamedTuple):
    """`factor` times the span of the `inner` axis, rounded up to `multiple`; or `fixed`, while that is enough."""

    axis: int
    inner: int
    factor: int = 1
    multiple: int = 1
    fixed: int = 0


_QUERY_PORTS = ("q", "o", "do", "stats", "max", "sum_exp", "dq", "q_t", "do_t", "do_f16")
_KEY_PORTS = ("k", "v", "dk", "dv", "k_t")
_SCORE_PORTS = ("score", "dscore", "modified_score", "modified_dscore", "rng_dump")
_MASK_PORTS = ("attn_mask", "dropout_mask", "dbias")
_TOKEN_PORTS = ("q", "k", "v", "g", "beta", "w", "z", "o", "o_pre")
"""Of linear attention, with their gradients."""
_SEQUENCE_PORTS = [
    "cu_seqlens",
    "state_indices",
    "initial_state",
    "final_state",
    "d_initial_state",
    "d_final_state",
    "transition",
]
_SEQUENCE_OPS = ("sdpa", "attention_score", "causal_conv1d")
_FOLLOWERS = ("pointwise", "reshape", "transpose", "slice", "concatenate", "block_scale_dequantize")
"""Ops that say nothing of what their axes are, so that others speak first."""
_PARAMETERS = {"w", "dw", "weight", "dweight", "first_token_offset"}


class Family:
    """A graph at all its batches and lengths.

    Where a size is 1, a tensor that broadcasts looks like one that does not. With `broadcasts` it is read as the first.
    """

    def __init__(self, graph: OpGraph, broadcasts: bool = True) -> None:
        self.graph, self._broadcasts = graph, broadcasts
        self.sizes: dict[Size, int] = {}
        """The graph's own."""
        self._dims: dict[Axis, _Dim] = {}
        for node in sorted(graph.nodes, key=lambda node: (not _mixes_tokens(node), node.op.name in _FOLLOWERS)):
            if node.op in linear_attention.LINEAR_ATTENTION_OPS:
                self._mark_recurrence(node)
            elif node.op.name.startswith("causal_conv1d"):
                self._mark_causal_conv(node)
            elif _mixes_tokens(node):
                self._mark_attention(node)
            elif {tensor for tensor, _ in self._dims}.isdisjoint(_tensors(node)):
                for (tensor, axis), size in _seeds(node):
                    self._mark(tensor, axis, _Dim(size), tensor.dims[axis])
            else:
                continue
            self._spread()
        for node in graph.nodes:
            if node.options.get("position_table"):
                self._mark_position_table(node)
            elif node.op.name.startswith("block_scale") and node["scale"].reordering:
                self._mark_tiled_scales(node)
        marked = {tensor for tensor, _ in self._dims}
        self._strides = {tensor: self._layout(tensor) for tensor in graph.tensors.values() if tensor in marked}

    def at(self, sizes: Sizes) -> OpGraph:
        """Raises GraphError where the graph would be invalid."""
        graph, changes = self.graph, {}
        for tensor, layout in self._strides.items():
            dims = [dim.at(sizes) if (dim := self._dims.get((tensor, a))) else n for a, n in enumerate(tensor.dims)]
            changes[tensor.get_uid()] = {"dims": tuple(dims), "strides": _strides(tensor, dims, layout)}
        if Size.KEYS in sizes:
            batch, keys = sizes[Size.BATCH], sizes[Size.KEYS]
            bounds = {"max_total_seq_len_q": batch * sizes[Size.LENGTH], "max_total_seq_len_kv": batch * keys}
            graph = _with_options(graph, {"max_seq_len_kv": keys, **bounds})
        return revise(graph, changes)

    @cached_property
    def free_sizes(self) -> list[Size]:
        """Those that can change. Some dim may depend on another in a way that is not known here, as after a reshape."""
        free = []
        for size, value in self.sizes.items():
            with suppress(GraphError):
                self.at(self.sizes | {size: value * (2 + 2 * TILE_ROWS // value)})  # beyond any padding
                free.append(size)
        return free

    def key(self, sizes: Sizes) -> str:
        """Shared by the graphs of one family that lie alike in memory. Any `sizes` do, if they are the same for all."""
        form: object = self.graph.key()
        with suppress(GraphError):
            graph = self.at(self.sizes | {size: sizes[size] for size in self.free_sizes})
            graph.override_shapes = False
            padded = [(t.uid, *rule) for t, layout in self._strides.items() for rule in layout if rule.multiple > 1]
            form = graph.key(), padded
        return hashlib.blake2b(repr(form).encode(), digest_size=8).hexdigest()

    def class_key(self) -> str:
        """A class of sizes has each batch and length between the same powers of two: 1, 2, 3 to 4, 5 to 8 and so on."""
        return self.key({size: 1 << (value - 1).bit_length() for size, value in self.sizes.items()})

    def _mark(self, tensor: TensorAttributes, axis: int, dim: _Dim, value: int) -> None:
        if tensor.is_scalar or not value:
            return
        if self.sizes.setdefault(dim.size, value) == value and tensor.dims[axis] == dim.at(self.sizes):
            self._dims.setdefault((tensor, axis % len(tensor.dims)), dim)

    def _mark_attention(self, node: Node) -> None:
        size = describe(node)
        values = {Size.BATCH: size.batch, Size.LENGTH: size.queries, Size.KEYS: size.keys}
        if 0 not in values.values():
            for (tensor, axis), dim in _attention_dims(node, self._broadcasts):
                self._mark(tensor, axis, dim, values[dim.size])

    def _mark_recurrence(self, node: Node) -> None:
        size = linear_attention.describe(node)
        for port, tensor in (node.inputs | node.outputs).items():
            if port.removeprefix("d") in _TOKEN_PORTS and size.tokens:
                self._mark(tensor, 0, _Dim(Size.ROWS, times=tensor.dims[0] // size.tokens), size.tokens)
        self._mark_sequences(node, size.sequences)

    def _mark_causal_conv(self, node: Node) -> None:
        (batch, _, length), is_packed = node["x"].dims, "cu_seqlens" in node
        for tensor in filter(None, map(node.get, ("x", "y", "dx", "dy"))):
            self._mark(tensor, 2, _Dim(Size.ROWS if is_packed else Size.LENGTH), length)
            if not is_packed:
                self._mark(tensor, 0, _Dim(Size.BATCH), batch)
        self._mark_sequences(node, sequence_count(node))

    def _mark_sequences(self, node: Node, count: int) -> None:
        """A pool of states keeps its size."""
        for port in _SEQUENCE_PORTS:
            if port in node and not (port.endswith("_state") and "state_indices" in node):
                self._mark(node[port], 0, _Dim(Size.BATCH, spare=port == "cu_seqlens"), count)

    def _mark_position_table(self, node: Node) -> None:
        x, table = _tensors(node)[0], node["freqs"]
        if dim := self._dims.get((x, len(x.dims) - 2)):
            self._dims[table, 0] = dim._replace(least=table.dims[0] * (table.dims[0] > x.dims[-2]))

    def _mark_tiled_scales(self, node: Node) -> None:
        """Their rows are padded to whole tiles."""
        x, scales = node["x"], node["scale"]
        for back in (1, 2):
            if dim := self._dims.get((x, len(x.dims) - back)):
                padded = dim._replace(block=TILE_ROWS, times=TILE_ROWS)
                if scales.dims[-back] == padded.at(self.sizes):
                    self._dims[scales, len(scales.dims) - back] = padded

    def _spread(self) -> None:
        links = [(node, link) for node in self.graph.nodes if not _mixes_tokens(node) for link in _links(node)]
        count = 0
        while count < (count := len(self._dims)):
            for node, link in (*links, *reversed(links)):
                if dim := next(filter(None, map(self._dims.get, link)), None):
                    for tensor, axis in link:
                        if self.sizes[dim.size] > 1 or self._follows(node, tensor):
                            self._mark(tensor, axis, dim, self.sizes[dim.size])

    def _follows(self, node: Node, tensor: TensorAttributes) -> bool:
        """Whether the tensor's dim of 1 would grow with the others."""
        tensors = _tensors(node)
        is_sum = node.op.name == "reduction" or tensor in (node.get("dscale"), node.get("dbias"))
        if tensor is tensors[0] or node.op.name.startswith("conv_") or (tensor in node.outputs.values() and not is_sum):
            return True
        has_length = any(size > 1 and (tensor, axis) in self._dims for axis, size in enumerate(tensor.dims))
        is_whole = tensor.dims == tensors[0].dims and node.op.name != "matmul"
        return has_length if self._broadcasts else has_length or is_whole

    def _layout(self, tensor: TensorAttributes) -> list[_Stride]:
        """From the inside out. A stride of 0 stays, and so does the innermost."""
        dims, strides = tensor.dims, _meaningful_strides(tensor)
        moving = [a for a, size in enumerate(dims) if strides[a] > 0 and (size > 1 or (tensor, a) in self._dims)]
        order = sorted(moving, key=lambda axis: (strides[axis], dims[axis] > 1, -axis))
        layout = []
        for inner, axis in pairwise(order):
            factor, rest = divmod(strides[axis], span := strides[inner] * dims[inner])
            multiple = gcd(strides[axis], DEFAULT_ALIGNMENT)
            if not rest and (factor == 1 or (tensor, inner) not in self._dims):
                layout.append(_Stride(axis, inner, factor))
            elif 0 < strides[axis] - span < multiple:  # padded for alignment
                layout.append(_Stride(axis, inner, multiple=multiple))
            else:  # a slice of a longer buffer, such as a KV cache
                layout.append(_Stride(axis, inner, multiple=multiple, fixed=strides[axis]))
        spans = {strides[axis] * dims[axis]: axis for axis in order}
        idle = [axis for axis in range(len(dims)) if axis not in order and tensor.strides[axis] in spans]
        return layout + [_Stride(axis, spans[tensor.strides[axis]]) for axis in idle]


def _meaningful_strides(tensor: TensorAttributes) -> list[int]:
    """A dim of 1 can have any stride. One that leaves it no room to grow is taken to be the outermost."""
    spans = [(axis, stride, stride * size) for axis, (size, stride) in enumerate(zip(tensor.dims, tensor.strides))]
    return [
        max(end for _, _, end in spans)
        if size == 1 and any(step < stride < end or (stride == step == 1 < end and axis < a) for a, step, end in spans)
        else stride
        for axis, (size, stride) in enumerate(zip(tensor.dims, tensor.strides))
    ]


def _strides(tensor: TensorAttributes, dims: list[int], layout: list[_Stride]) -> Shape:
    strides = list(tensor.strides)
    for axis, inner, factor, multiple, fixed in layout:
        strides[axis] = max(-(-strides[inner] * dims[inner] * factor // multiple) * multiple, fixed)
    return tuple(strides)


def _with_options(graph: OpGraph, options: Mapping[str, int]) -> OpGraph:
    """With new values for those that are set."""
    if any(node.options.keys() & options for node in graph.nodes):
        graph, _ = graph.copy()
        for node in graph.nodes:
            node.options |= {name: value for name, value in options.items() if name in node.options}
    return graph


def _mixes_tokens(node: Node) -> bool:
    """Such an op has a rule for each of its ports."""
    return node.op.name.startswith(_SEQUENCE_OPS) or node.op in linear_attention.LINEAR_ATTENTION_OPS


def _tensors(node: Node) -> list[TensorAttributes]:
    """Those that can have a batch or a length. The first is the largest input."""
    ports = {port: tensor for port, tensor in (node.inputs | node.outputs).items() if port not in _PARAMETERS}
    first = max(ports.values(), key=lambda tensor: tensor.volume * (node.op.name == "pointwise"))
    return [first, *(tensor for tensor in ports.values() if not (tensor is first or tensor.is_scalar))]


def _sums_over_tokens(node: Node) -> bool:
    """A weight gradient: its A is the activations, transposed."""
    return node["a"].strides[-2] == 1 and min(node["a"].dims[-2:]) > 1


def _seeds(node: Node) -> Iterator[tuple[Axis, Size]]:
    name, x = node.op.name, _tensors(node)[0]
    rank = len(x.dims)
    if name == "matmul":
        yield (x, -1 if _sums_over_tokens(node) else -2), Size.ROWS
        if rank > 2:
            yield (x, 0), Size.BATCH
    elif name.startswith("moe_") or "group_offset" in node:
        yield (x, 1), Size.ROWS
    elif name.startswith("rope") and rank > 2:
        yield from (((x, 0), Size.BATCH), ((x, -2), Size.LENGTH))
    elif name.startswith(("conv_", "resample", "batchnorm", "instancenorm")):
        yield (x, 0), Size.BATCH
    elif rank == 3 and (name == "pointwise" or "norm" in name) and x.dims[2] > 1:
        yield from (((x, 0), Size.BATCH), ((x, 1), Size.ROWS))
    else:
        yield (x, 0), Size.ROWS


def _links(node: Node) -> Iterator[list[Axis]]:
    """Axes that run along one another, if their sizes are equal."""
    tensors, name = _tensors(node), node.op.name
    if name == "transpose":
        yield from ([(node["x"], old), (node["y"], new)] for new, old in enumerate(node.attr("permutation")))
    elif name == "reshape":
        for size in set(node["x"].dims) - {1}:
            if all(tensor.dims.count(size) == 1 for tensor in tensors):
                yield [(tensor, tensor.dims.index(size)) for tensor in tensors]
    elif name == "matmul":
        a, b, c = (node[port] for port in "abc")
        yield from (_along(tensors, back) for back in range(3, len(c.dims) + 1))
        yield from (_along([a, c], 2), _along([b, c], 1), _along([a], 1) + _along([b], 2))
    else:
        yield from (_along(tensors, back) for back in range(1, max(len(tensor.dims) for tensor in tensors) + 1))


def _along(tensors: list[TensorAttributes], back: int) -> list[Axis]:
    return [(tensor, len(tensor.dims) - back) for tensor in tensors if len(tensor.dims) >= back]


def _attention_dims(node: Node, broadcasts: bool) -> Iterator[tuple[Axis, _Dim]]:
    size, batch, length, keys = describe(node), _Dim(Size.BATCH), _Dim(Size.LENGTH), _Dim(Size.KEYS)
    for port, tensor in (node.inputs | node.outputs).items():
        dims: dict[int, _Dim] = {}
        if port in _QUERY_PORTS + _KEY_PORTS and f"page_table_{port}" not in node:
            dims = {0: batch, 1 if size.tokens_first else 2: length if port in _QUERY_PORTS else keys}
        elif port.startswith("page_table"):
            dims = {0: batch, 2: _Dim(Size.KEYS, max(node[port[-1]].dims[2], 1))}
        elif port == "block_mask":
            dims = {0: batch, 2: _Dim(Size.LENGTH, MASK_TILE), 3: _Dim(Size.KEYS, 8 * MASK_TILE)}
        elif port in _SCORE_PORTS + _MASK_PORTS:
            dims = {axis: dim for axis, dim in {-4: batch, -2: length, -1: keys}.items() if -axis <= len(tensor.dims)}
            if broadcasts and port in _MASK_PORTS:
                dims = {axis: dim for axis, dim in dims.items() if tensor.dims[axis] > 1}
        elif "seq_len" in port:
            yield _per_batch(tensor, size.batch)
        yield from (((tensor, axis), dim) for axis, dim in dims.items())
        if tensor.ragged_offset:
            yield _per_batch(tensor.ragged_offset, size.batch)


def _per_batch(tensor: TensorAttributes, batch: int) -> tuple[Axis, _Dim]:
    return (tensor, tensor.dims.index(max(tensor.dims))), _Dim(Size.BATCH, spare=tensor.volume - batch)
