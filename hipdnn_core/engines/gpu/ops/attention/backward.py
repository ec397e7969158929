"""Attention's gradients: one step for dQ, one or two for dK and dV, and one each for dBias and the sinks."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from .....graph.node import Node
from .....ops.attention import sdpa_backward
from ...codegen.accessors import Space
from ...configs.tiles import Tiles
from ...fusion.planner import Planner, lowers
from ...fusion.steps import Step
from ...ir.expressions import Epilogue, load
from ...ir.launch import Launch, Record
from ...ir.scalars import cdiv, extent, size
from ...ir.views import temporary
from ..gemm.products import Product, partial_sums, plain_writer, sum_parts
from ..sequences import is_ragged
from .operands import ABSENT, FLOAT, Operands, Output, add_step, function_of, times
from .scores import Scores, dump_dropout, operand_type
from .tiles import (
    bias_gradient_tiles,
    copying,
    keys_gradient_tiles,
    queries_gradient_tiles,
    safe_step,
    together,
)

_WIDEST_PAIR = 320
"""The most columns of dK and dV together that stay in one program's registers."""


class Backward:
    """What the steps share."""

    def __init__(self, operands: Operands) -> None:
        node, sizes, factor = operands.node, operands.size, operands.factor
        ports = [port for port in ("q", "k", "v", "do", "q_t", "k_t", "do_t") if port in node]
        self.dtype = operand_type(operands, ports)
        self.scores = scores = Scores(operands, self.dtype)
        self.rows = {port: operands.rows(port, self.dtype) for port in ports}
        self.rows |= {port: operands.rows(port, FLOAT) for port in ("o", "stats", "do_f16") if port in node}
        longest, total = cdiv(sizes.queries, 16) * 16, node.attr("max_total_seq_len_q")
        is_packed, pitch = is_ragged(node["q"]) and (total or 0) > 0, sizes.batch * longest
        if is_packed:
            pitch = min(max((total // 16 + sizes.batch) * 16, longest), pitch)
        self.saved = temporary((sizes.heads, 2, pitch), FLOAT)
        self.amax = operands.amax("amax_dp")

        epilogue = Epilogue(())
        dp, delta = epilogue.result(FLOAT), epilogue.result(FLOAT)
        undone = factor("dropout_scale", "dropout_scale_inv") if "dropout_scale_inv" in node else None
        dp = times(dp, factor("descale_do", "descale_v"))
        delta = times(delta, factor("descale_o", "descale_do"), undone)
        # The scale can wait for the results unless the scaled gradient is rounded to fp8 or measured.
        is_early = "scale_dp" in node or "amax_dp" in node
        fields = {
            "saved": self.saved,
            "pitch": extent(pitch),
            "PACKED": is_packed,
            "difference": function_of(dp - delta, epilogue),
            "gradient": scores.gradient(scores.scale if is_early else None),
            "narrow": scores.narrowing("do", "scale_dp"),
            "amax": self.amax,
        }
        self.arguments = {"scores": scores.record, "chain": Record("attention.kernels.backward.Chain", fields)}
        late = None if is_early else scores.scale
        self.outputs = {}
        for port, scale, others in (("dq", late, "k dp"), ("dk", late, "q dp"), ("dv", None, "do s")):
            gains = list(filter(None, (scale, factor(*(f"descale_{other}" for other in others.split())))))
            self.outputs[port] = Output(operands, port, times(*gains) if gains else None, factor(f"scale_{port}"))

    def reader(self, port: str, copied_rows: int = 0) -> Record:
        """Q, K and their like have one cut of the head size, and V, O and dO another."""
        parts = self.rows["q" if port[0] in "qk" else "v"].parts
        return self.rows[port].reader(copied_rows, parts) if port in self.rows else ABSENT

    def writer(self, port: str) -> Record:
        return self.outputs[port].writer(self.rows["v" if port == "dv" else "q"].parts)

    def copying(self, tiles: Tiles, *streamed: str) -> tuple[bool, bool]:
        return copying(self.scores, tiles, [self.rows[port] for port in streamed if port in self.rows])


class _Gradient(Step):
    tunable = "m n warps stages variant"

    def __init__(self, backward: Backward) -> None:
        self.backward, self.scores, self.mma_types = backward, backward.scores, [backward.dtype]


class QueriesGradient(_Gradient):
    def choices(self) -> Sequence[Tiles]:
        return queries_gradient_tiles(self.scores)

    def launches(self, tiles: Tiles) -> Iterable[Launch]:
        backward, sizes, rows = self.backward, self.scores.size, self.backward.rows
        tiles = replace(tiles, n=safe_step(self.scores, tiles.n, tiles.m, [rows["q"], rows["do"]]))
        resident, streamed = backward.copying(tiles, "k", "v", "k_t")
        owners, blocks = sizes.batch * sizes.heads, cdiv(sizes.queries, tiles.m)
        arguments = {
            **backward.arguments,
            **{port: backward.reader(port, tiles.m * resident) for port in ("q", "do")},
            **{port: backward.reader(port, tiles.n * streamed) for port in "kv"},
            "o": backward.reader("o"),
            "stats": rows["stats"].reader(parts=((0, 1),)),
            "wide_do": backward.reader("do_f16" if "do_f16" in rows else "do"),
            "other_k": backward.reader("k_t", tiles.n * streamed),
            "dq": backward.writer("dq"),
            "together": size(together(self.scores, owners, blocks, sizes.keys / rows["k"].group)),
            "BM": tiles.m,
            "BN": tiles.n,
            "RETREAT": streamed and self.scores.has_lengths,
            "DIES": self.scores.planner.target.xcds,
        }
        yield Launch(
            "attention.kernels.backward.queries_gradient", owners * blocks, tiles, arguments, nonnegative_offsets=True
        )


class KeysGradient(_Gradient):
    tunable = "m n warps stages splits variant"

    def __init__(self, backward: Backward, ports: Sequence[str]) -> None:
        super().__init__(backward)
        self.ports, self.owner = ports, backward.rows[ports[0][1]]

    def choices(self) -> Sequence[Tiles]:
        return keys_gradient_tiles(self.scores, self.owner.group)

    def launches(self, tiles: Tiles) -> Iterable[Launch]:
        backward, sizes, group = self.backward, self.scores.size, self.owner.group
        tiles = replace(tiles, m=safe_step(self.scores, tiles.m, tiles.n, [backward.rows["k"], backward.rows["v"]]))
        resident, streamed = backward.copying(tiles, "q", "do", "q_t", "do_t")
        heads = self.owner.view.dims[1]
        owners, blocks = sizes.batch * heads, cdiv(sizes.keys, tiles.n) * tiles.splits
        writers = {port: backward.writer(port) for port in self.ports}
        depths = {"dk": sizes.depth, "dv": sizes.depth_v}
        partial = {port: temporary((owners, sizes.keys, tiles.splits, depths[port]), FLOAT) for port in self.ports}
        arguments = {
            **backward.arguments,
            **{port: backward.reader(port, tiles.m * streamed) for port in ("q", "do")},
            **{port: backward.reader(port, tiles.n * resident) for port in "kv"},
            **{f"other_{port}": backward.reader(f"{port}_t", tiles.m * streamed) for port in ("q", "do")},
            **{port: writers.get(port, ABSENT) for port in depths},
            "partial": tuple(partial.get(port, 0) for port in depths) if tiles.splits > 1 else None,
            "splits": size(tiles.splits) if tiles.splits > 1 else 1,
            "together": size(together(self.scores, owners, blocks, sizes.queries * group)),
            "heads": size(heads),
            "GROUP": group,
            "BM": tiles.m,
            "BN": tiles.n,
            "RETREAT": streamed and self.scores.has_lengths,
            "EARLY": tiles.has("early"),
            "DIES": self.scores.planner.target.xcds,
        }
        yield Launch(
            "attention.kernels.backward.keys_gradient", owners * blocks, tiles, arguments, nonnegative_offsets=True
        )
        for port in self.ports if tiles.splits > 1 else ():
            merged: dict[str, Any] = {name: arguments[name] for name in ("scores", "splits", "heads")}
            merged |= {"x": writers[port], "partial": partial[port], "BN": 8}
            yield Launch("attention.kernels.backward.merge_keys", owners * cdiv(sizes.keys, 8), Tiles(), merged, True)


class _Summed(_Gradient):
    """The gradient of a tensor that is broadcast to the scores."""

    def __init__(self, backward: Backward, port: str) -> None:
        super().__init__(backward)
        self.tensor = self.scores.node[port]
        self.epilogue, self.dims = Epilogue(self.tensor.dims), (1, 1, 1, 1, *self.tensor.dims)[-4:]
        self.summed = tuple(count == 1 for count in self.dims)
        self.sharers = math.prod(count for count, own in zip(self.scores.size.scores[:2], self.dims) if own == 1)


class BiasGradient(_Summed):
    tunable = "m n warps splits"

    def choices(self) -> Sequence[Tiles]:
        tiles = bias_gradient_tiles(self.scores)
        room = 2 * self.scores.planner.target.compute_units // max(self._product(tiles).tile_count(tiles), 1)
        return [replace(tiles, splits=max(min(room, self._product(tiles).depth // 4), 1))]

    def launches(self, tiles: Tiles) -> Iterable[Launch]:
        product = self._product(tiles)
        writer = Space(self.dims, [0, 1], [2], [3], uniform=1).writer(self.epilogue)
        parts = partial_sums(product, tiles, FLOAT) if tiles.splits > 1 and product.batch else None
        arguments = {
            **self.backward.arguments,
            **{port: self.backward.reader(port) for port in ("q", "k", "v", "do")},
            "c": plain_writer(parts) if parts else writer,
            "matrices": size(product.batch),
            "steps": size(product.depth),
            "chunk": size(cdiv(product.depth, tiles.splits)),
            "SUMMED": self.summed,
            "BM": tiles.m,
            "BN": tiles.n,
        }
        yield Launch(
            "attention.kernels.backward.bias_gradient", product.tile_count(tiles) * tiles.splits, tiles, arguments, True
        )
        if parts:
            yield sum_parts(product, parts, writer)

    def _product(self, tiles: Tiles) -> Product:
        """Its depth counts the blocks of scores that add to one tile."""
        sizes = self.scores.size
        blocks = cdiv(sizes.queries, tiles.m), cdiv(sizes.keys, tiles.n)
        depth = self.sharers * math.prod(count for count, summed in zip(blocks, self.summed[2:]) if summed)
        return Product(self.dims[0] * self.dims[1], self.dims[2], self.dims[3], depth)


class SinkGradient(_Summed):
    tunable = ""

    def __init__(self, backward: Backward, port: str) -> None:
        super().__init__(backward, port)
        self.sink = self.scores.sink()

    def choices(self) -> Sequence[Tiles]:
        return [Tiles()]

    def launches(self, tiles: Tiles) -> Iterable[Launch]:
        arguments = {
            **self.backward.arguments,
            "sink": self.sink,
            "c": Space(self.dims, [0, 1], uniform=1).writer(self.epilogue),
            "sharers": size(self.sharers),
            "SUMMED": self.summed,
            "BM": 1024,
        }
        yield Launch("attention.kernels.backward.sink_gradient", self.dims[0] * self.dims[1], tiles, arguments, True)


@lowers(sdpa_backward)
def _sdpa_backward(node: Node, planner: Planner) -> None:
    backward = Backward(operands := Operands(node, planner))
    sizes, outputs = operands.size, backward.outputs
    kinds = {"dbias": BiasGradient, "dsink_token": SinkGradient}
    sums = [kind(backward, port) for port, kind in kinds.items() if port in node]
    delta_scale = operands.factor("descale_o", "descale_do")

    add_step(planner, QueriesGradient(backward), [outputs["dq"]], backward.saved, backward.amax)
    is_one_pass = sizes.heads_k == sizes.heads_v and sizes.depth + sizes.depth_v <= _WIDEST_PAIR
    for ports in [("dk", "dv")] if is_one_pass else [("dk",), ("dv",)]:
        add_step(planner, KeysGradient(backward, ports), [outputs[port] for port in ports])
    for step in sums:
        planner.add(step, step.epilogue)
        planner.define(
            step.tensor, times(step.epilogue.result(FLOAT), delta_scale if isinstance(step, SinkGradient) else None)
        )
    if backward.amax:
        planner.define(node["amax_dp"], load(backward.amax))
    dump_dropout(node, planner, operands)
