"""Attention by its definition, a block of query rows at a time so that long sequences fit in memory."""

import math
from collections.abc import Iterator

import numpy as np

from ...graph.node import Node
from ...graph.tensor import TensorAttributes
from ...ops.attention import MASK_TILE, narrow_type, sdpa, sdpa_backward
from ...ops.callbacks import callback_path
from ...ops.pointwise import PointwiseMode, operand_ports
from .attention_operands import BLOCK_ELEMENTS, Group, Operands
from .philox import uniform
from .pointwise import evaluate
from .values import Values, computes, round_to


class Block:
    """Some rows of a group's scores, over the columns that the band lets any of them see."""

    def __init__(self, operands: Operands, group: Group, rows: slice) -> None:
        self.operands, self.node, self.size = operands, operands.node, operands.size
        self.shift = group.keys - group.queries if self.size.bottom_right else 0
        first = 0 if self.size.left is None else max(rows.start + self.shift - self.size.left + 1, 0)
        end = group.keys if self.size.right is None else min(rows.stop + self.shift + self.size.right, group.keys)
        self.rows, self.columns = rows, slice(first, max(first, end))
        self._spans = group.batch, slice(0, self.size.heads), rows, self.columns
        self.indices = np.ix_(*(np.arange(span.start, span.stop) for span in self._spans))
        self._descale = operands.by_head("descale_q", group) * operands.by_head("descale_k", group)
        self._known: dict[TensorAttributes, np.ndarray] = {}

    def part(self, whole: np.ndarray) -> np.ndarray:
        """This block of an array that broadcasts to the scores."""
        whole = whole.reshape((1,) * (4 - whole.ndim) + whole.shape)
        return whole[tuple(slice(None) if size == 1 else span for size, span in zip(whole.shape, self._spans))]

    def read(self, port: str) -> np.ndarray:
        return self.part(self.operands.values.read(self.node[port])).astype(self.operands.dtype)

    def scores(self, q: np.ndarray, k: np.ndarray) -> np.ndarray:
        """What the softmax is taken of; hidden keys have -inf."""
        _, _, row, column = self.indices
        product = q[:, :, self.rows] @ k[:, :, self.columns].mT
        scores = self.modified("score", product * (_scale(self.operands) * self._descale))
        if "attn_mask" in self.node:
            scores = scores + self.read("attn_mask")
        if self.node.attr("alibi_mask"):
            scores = scores + (_alibi_slopes(self.size.heads)[:, None, None] * (column - row)).astype(scores.dtype)
        return np.where(self.visible(), scores, -np.inf)

    def visible(self) -> np.ndarray:
        batch, head, row, column = self.indices
        visible = np.ones((1, 1, 1, 1), bool)
        if self.size.left is not None:
            visible = visible & (column - self.shift > row - self.size.left)
        if self.size.right is not None:
            visible = visible & (column - self.shift <= row + self.size.right)
        if "block_mask" in self.node:
            mask, tile = self.operands.values.read(self.node["block_mask"]).view(np.uint8), column // MASK_TILE
            byte = mask[batch % mask.shape[0], head % mask.shape[1], row // MASK_TILE, tile // 8]
            visible = visible & (byte >> tile % 8 & 1 == 1)
        return visible

    def modified(self, port: str, given: np.ndarray) -> np.ndarray:
        """What the `score_mod` callback on this port makes of `given`."""
        if port not in self.node:
            return given
        self._known[self.node[port]] = given
        for node in callback_path(self.operands.values.graph, self.node[f"modified_{port}"]):
            mode, out = node.attr("operation"), node["out_0"]
            if mode == PointwiseMode.GEN_INDEX:
                result = self.indices[node.attr("axis")]
            else:
                result = evaluate(node, [self._value(node[operand]) for operand in operand_ports(mode)])
            self._known[out] = round_to(result, out.dtype)
        return np.broadcast_to(self._value(self.node[f"modified_{port}"]), given.shape).astype(given.dtype)

    def _value(self, tensor: TensorAttributes) -> np.ndarray:
        return self._known[tensor] if tensor in self._known else self.part(self.operands.values.read(tensor))

    def dropout(self) -> np.ndarray | float:
        """What each probability is multiplied by."""
        kept = self.read("dropout_mask") if "dropout_mask" in self.node else 1.0
        if probability := self.node.attr("dropout_probability"):
            kept = _kept(self.operands, *self.indices).astype(self.operands.dtype) / (1 - probability)
        return kept * self.operands.factor("dropout_scale")

    def narrowed(self, x: np.ndarray, port: str, name: str) -> np.ndarray:
        """`x` as the next product sees it: scaled, rounded to the fp8 type of the port if it has one, and descaled."""
        x, dtype = x * self.operands.factor(f"scale_{name}"), narrow_type(self.node, port)
        return (round_to(x, dtype).astype(x.dtype) if dtype else x) * self.operands.factor(f"descale_{name}")


def _blocks(operands: Operands, group: Group) -> Iterator[Block]:
    row = (group.batch.stop - group.batch.start) * operands.size.heads * group.keys
    step = max(BLOCK_ELEMENTS // max(row, 1), 1)
    for first in range(0, group.queries, step):
        yield Block(operands, group, slice(first, min(first + step, group.queries)))


def _scale(operands: Operands) -> float:
    value = operands.node.attr("attn_scale_value")
    return operands.factor("scale") if value is None else float(value)


def _alibi_slopes(heads: int) -> np.ndarray:
    """Press et al., 2021: a geometric series over a power of two of heads; further heads take the steps between."""
    whole = 2 ** int(math.log2(max(heads, 1)))
    return 2 ** (-8 / whole * np.concatenate([np.arange(whole) + 1, np.arange(whole) + 0.5])[:heads])


def _kept(operands: Operands, batch: np.ndarray, head: np.ndarray, row: np.ndarray, column: np.ndarray) -> np.ndarray:
    node, size = operands.node, operands.size
    seed, offset = (operands.values.read(node[port]).item() for port in ("seed", "offset"))
    index = ((batch * size.heads + head) * size.queries + row) * size.dropout_pitch + column
    return uniform(seed, offset, index) >= np.float32(node.attr("dropout_probability"))


def _for_each_head(operands: Operands, port: str, group: Group) -> np.ndarray:
    shared = operands.read(port, group)
    return shared.repeat(operands.size.heads // max(shared.shape[1], 1), 1)


def _finish(operands: Operands, maxima: dict[str, list[float]], *ports: str) -> None:
    node, values = operands.node, operands.values
    operands.finish(*ports)
    for name, parts in maxima.items():
        values.write(node.get(f"amax_{name}"), np.max(parts, initial=0))
    if "rng_dump" in node:
        values.write(node["rng_dump"], _kept(operands, *np.indices(operands.size.scores, sparse=True)))


def _amax(x: np.ndarray) -> float:
    return float(np.abs(x).max(initial=0))


def _finite(top: np.ndarray) -> np.ndarray:
    """What to subtract from a row before exp: anything finite will do for a row that is all -inf."""
    return np.where(np.isneginf(top), 0, top)


@computes(sdpa)
def _sdpa(node: Node, values: Values) -> None:
    operands = Operands(node, values)
    maxima: dict[str, list[float]] = {"s": [], "o": []}
    for group in operands.groups():
        q, k, v = (_for_each_head(operands, port, group) for port in "qkv")
        o = np.empty((*q.shape[:3], v.shape[3]), q.dtype)
        tops, totals = np.empty((2, *q.shape[:3], 1), q.dtype)
        for block in _blocks(operands, group):
            scores = block.scores(q, k)
            sink = block.read("sink_token") if "sink_token" in node else -np.inf
            top = np.maximum(scores.max(-1, keepdims=True, initial=-np.inf), sink)
            weights = np.exp(scores - _finite(top))
            total = weights.sum(-1, keepdims=True) + np.exp(sink - _finite(top))
            weights, divisor = weights * block.dropout(), np.where(total == 0, 1, total)
            o[:, :, block.rows] = block.narrowed(weights, "q", "s") @ v[:, :, block.columns] / divisor
            tops[:, :, block.rows], totals[:, :, block.rows] = top, total
            if "amax_s" in node:
                maxima["s"].append(_amax(weights / divisor))
        o *= operands.by_head("descale_v", group)
        maxima["o"].append(_amax(o))
        operands.write("o", group, o * operands.factor("scale_o"))
        operands.write("stats", group, (tops + np.log(totals)) / (math.log(2) if node.attr("stats_use_log2") else 1))
        operands.write("max", group, tops)
        operands.write("sum_exp", group, totals)
    _finish(operands, maxima, "o", "stats", "max", "sum_exp")


def _add_summed(total: np.ndarray, terms: np.ndarray) -> None:
    """Add `terms`, summed over the axes along which `total` is broadcast."""
    total += terms.sum(tuple(axis for axis, size in enumerate(total.shape) if size == 1), keepdims=True)


@computes(sdpa_backward)
def _sdpa_backward(node: Node, values: Values) -> None:
    operands = Operands(node, values)
    size, factor = operands.size, operands.factor
    maxima: dict[str, list[float]] = {"dq": [], "dk": [], "dv": [], "dp": []}
    sums = {port: np.zeros(node[port].dims, operands.dtype) for port in ("dbias", "dsink_token") if port in node}
    undone = factor("dropout_scale", "dropout_scale_inv") if "dropout_scale_inv" in node else 1
    for group in operands.groups():
        q, k, v, o, do, stats = (_for_each_head(operands, port, group) for port in ("q", "k", "v", "o", "do", "stats"))
        q_t, k_t, do_t, do_wide = (
            _for_each_head(operands, port, group) if port in node else same
            for port, same in (("q_t", q), ("k_t", k), ("do_t", do), ("do_f16", do))
        )
        delta = (o * do_wide).sum(-1, keepdims=True) * factor("descale_o", "descale_do")
        dq, dk, dv = np.zeros_like(q), np.zeros_like(k), np.zeros_like(v)
        for block in _blocks(operands, group):
            rows, columns = np.s_[:, :, block.rows], np.s_[:, :, block.columns]
            p, dropout = np.exp(block.scores(q, k) - _finite(stats[rows])), block.dropout()
            dv[columns] += block.narrowed(p * dropout, "q", "s").mT @ do_t[rows]
            dp = do[rows] @ v[columns].mT * factor("descale_do", "descale_v")
            ds = p * (dp * dropout - delta[rows] * undone)
            if "dbias" in node:
                _add_summed(block.part(sums["dbias"]), ds)
            if "dsink_token" in node:
                sunk = np.exp(block.read("sink_token") - _finite(stats[rows]))
                _add_summed(block.part(sums["dsink_token"]), -sunk * delta[rows])
            ds = np.where(block.visible(), block.modified("dscore", ds), 0) * _scale(operands)
            maxima["dp"].append(_amax(ds))
            ds = block.narrowed(ds, "do", "dp")
            dq[rows] = ds @ k_t[columns]
            dk[columns] += ds.mT @ q_t[rows]
        for port, gradient, other in (("dq", dq, "k"), ("dk", dk, "q"), ("dv", dv, "do")):
            heads = size.bhsd(node[port].dims)[1]
            shared = gradient.reshape(len(gradient), heads, size.heads // max(heads, 1), *gradient.shape[2:])
            total = shared.sum(2) * factor(f"descale_{other}")
            maxima[port].append(_amax(total))
            operands.write(port, group, total * factor(f"scale_{port}"))
    for port, total in sums.items():
        values.write(node[port], total)
    _finish(operands, maxima, "dq", "dk", "dv")
