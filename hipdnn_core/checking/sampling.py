"""Cuts a large graph down to a sample of its results, so that the reference engine can compute it in seconds.

An axis can be cut if every op treats its indices independently: a GEMM's rows, attention's batch. The sample has
smaller dims over the same memory, so it reads the call's own inputs and its results lie where the call's do.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from math import gcd, prod

from ..graph.model import OpGraph
from ..graph.node import Node
from ..graph.tensor import TensorAttributes
from ..ops.attention import describe, scale_blocks
from ..ops.linear_attention import LINEAR_ATTENTION_OPS
from ..ops.linear_attention import describe as describe_recurrence
from ..ops.norms import stats_dims
from ..ops.pointwise import PointwiseMode

Axis = tuple[TensorAttributes, int]

_PRODUCTS_PER_ELEMENT = 256
"""NumPy multiplies and adds about this many times, in a GEMM, while a pointwise op takes one element."""
_PASSES_OVER_SCORES = 4
_BY_BATCH_AND_HEAD = {"q", "k", "v", "o", "do", "stats", "max", "sum_exp", "dq", "dk", "dv", "rng_dump"}
_SCORES = {"score", "modified_score", "dscore", "modified_dscore"}
_ROW_NORMS = {"rmsnorm", "layernorm", "adalayernorm", "instancenorm"}


@dataclass(eq=False)
class _Index:
    """Axes that one index runs over. Under GQA their sizes differ by a factor."""

    axes: set[Axis] = field(default_factory=set)
    can_be_cut: bool = True
    can_be_spread: bool = True
    """Whether any evenly spaced indices will do. If not, only the first ones."""

    @property
    def units(self) -> int:
        return gcd(*(tensor.dims[axis] for tensor, axis in self.axes))


def cost(graph: OpGraph) -> int:
    """Of the reference engine's run, in pointwise elements."""
    return sum(map(_node_cost, graph.live_nodes))


def sample(graph: OpGraph, budget: int) -> OpGraph:
    """A copy that costs at most the budget, or as little as its ops allow."""
    small, _ = graph.copy()
    indices = [index for index in _indices(small) if index.can_be_cut]
    whole = {index: index.units for index in indices}
    while cost(small) > budget and (longest := max(indices, key=lambda index: index.units, default=None)):
        units = longest.units
        if units <= 1:
            break
        for tensor, axis in longest.axes:
            tensor.dims = _with(tensor.dims, axis, tensor.dims[axis] // units * (units // 2))
    for index in indices:
        step = (whole[index] - 1) // (index.units - 1) if index.can_be_spread and index.units > 1 else 1
        for tensor, axis in index.axes:
            tensor.strides = _with(tensor.strides, axis, tensor.strides[axis] * step)
    return small


def _with(values: tuple[int, ...], axis: int, value: int) -> tuple[int, ...]:
    return (*values[:axis], value, *values[axis + 1 :])


def _node_cost(node: Node) -> int:
    name = node.op.name
    if name == "attention_score":
        return 0
    elements = sum(tensor.volume for tensor in (*node.inputs.values(), *node.outputs.values()))
    if name.startswith("sdpa"):
        size = describe(node)
        passes = _PASSES_OVER_SCORES + (size.depth + size.depth_v) // _PRODUCTS_PER_ELEMENT
        rows = size.batch * size.heads * size.keys * (size.depth + size.depth_v)  # not a paged cache's whole volume
        return rows + prod(size.scores) * passes * (1 if name == "sdpa" else 2)
    if node.op in LINEAR_ATTENTION_OPS:  # the reference passes over the state for each token
        size_of = describe_recurrence(node)
        return elements + size_of.tokens * size_of.updates * prod(size_of.state_dims) * (3 if "do" in node else 1)
    if name == "matmul":
        return elements + node["c"].volume * node["a"].dims[-1] // _PRODUCTS_PER_ELEMENT
    if name.startswith("conv_"):
        result, filters = node.get("y") or node["dy"], node.get("w") or node["dw"]
        return elements + result.volume * prod(filters.dims[1:]) // _PRODUCTS_PER_ELEMENT
    if name == "moe_grouped_matmul":
        return elements + node["output"].volume * node["token"].dims[-1] // _PRODUCTS_PER_ELEMENT
    return elements


def _indices(graph: OpGraph) -> list[_Index]:
    index_of = {(t, axis): _Index({(t, axis)}) for t in graph.find_tensors() for axis in range(len(t.dims))}
    offsets = [tensor.ragged_offset for tensor in graph.find_tensors() if tensor.ragged_offset]
    pinned = {(tensor, axis) for tensor in offsets for axis in range(len(tensor.dims))}
    only_first: set[Axis] = set()
    for node in graph.nodes:
        links = [[(t, axis % len(t.dims)) for t, axis in link] for link in _links(node)]
        for link in filter(None, links):
            merged = _Index(set().union(*(index_of[axis].axes for axis in link)))
            index_of |= dict.fromkeys(merged.axes, merged)
        linked = {axis for link in links for axis in link}
        used = {(t, axis) for t in (*node.inputs.values(), *node.outputs.values()) for axis in range(len(t.dims))}
        pinned |= used - linked
        if node.op.name.startswith(("sdpa", "attention")):  # masks, lengths and page tables go by the true index
            only_first |= linked
    indices = list(dict.fromkeys(index_of.values()))
    for index in indices:
        index.can_be_cut = pinned.isdisjoint(index.axes)
        index.can_be_spread = only_first.isdisjoint(index.axes)
    return indices


def _links(node: Node) -> Iterator[list[Axis]]:
    """The node's independent indices, each as the axes that it runs over. An op that is not listed has none."""
    name = node.op.name
    if name == "pointwise":
        counted = node.attr("axis") if node.attr("operation") == PointwiseMode.GEN_INDEX else None
        rank = len(node["out_0"].dims)
        yield from (_broadcast(node, node["out_0"], a - rank) for a in range(rank) if counted not in (a, a - rank))
    elif name == "reduction" and "group_offset" not in node:
        yield from (_broadcast(node, node["out"], -1 - a) for a in range(len(node["out"].dims)))
    elif name in _ROW_NORMS and not node.options.get("adaptive"):
        rank = len(node["x"].dims)
        yield from (_broadcast(node, node["x"], a - rank) for a, size in enumerate(stats_dims(node)) if size > 1)
    elif name == "matmul" and len(node.inputs) == 2:
        yield from (_broadcast(node, node["c"], -1 - a) for a in range(2, len(node["c"].dims)))
        yield from ([(node["a"], -2), (node["c"], -2)], [(node["b"], -1), (node["c"], -1)])
    elif name == "moe_grouped_matmul":
        yield [(node["weight"], -1), (node["output"], -1)]
    elif name.startswith("conv_"):
        yield from _convolution_links(node)
    elif name.startswith(("sdpa", "attention")):
        yield from _attention_links(node)


def _broadcast(node: Node, result: TensorAttributes, axis: int) -> list[Axis]:
    """The node's tensors that run along an axis of the result, counted from the end."""
    tensors = (*node.inputs.values(), *node.outputs.values())
    return [(t, axis) for t in tensors if len(t.dims) >= -axis and t.dims[axis] == result.dims[axis] > 1]


def _convolution_links(node: Node) -> Iterator[list[Axis]]:
    x, w, y = (node.get(port) or node[f"d{port}"] for port in "xwy")
    if "dw" not in node:
        yield [(x, 0), (y, 0)]
    if x.dims[1] == w.dims[1] > 1:  # one group
        if "dx" not in node:
            yield [(w, 0), (y, 1)]
        if "y" not in node:
            yield [(w, 1), (x, 1)]


def _attention_links(node: Node) -> Iterator[list[Axis]]:
    if not node.outputs.keys() <= _BY_BATCH_AND_HEAD | _SCORES or scale_blocks(node):
        return  # dBias and the maxima cover all heads
    size = describe(node)
    tensors = {port: t for port, t in (node.inputs | node.outputs).items() if port in _BY_BATCH_AND_HEAD | _SCORES}
    yield [(t, 0) for port, t in tensors.items() if f"page_table_{port}" not in node and t.dims[0] == size.batch]
    if not (size.tokens_first or node.options.get("alibi_mask") or node.options.get("dropout_probability")):
        yield [(t, 1) for t in tensors.values()]  # ALiBi's slopes and the dropout mask depend on the number of heads
