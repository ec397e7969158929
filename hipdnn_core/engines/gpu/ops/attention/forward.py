"""Attention's forward pass."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

from .....graph.errors import unsupported
from .....graph.node import Node
from .....ops.attention import MASK_TILE, attention_score, sdpa
from ...configs.tiles import Tiles
from ...fusion.planner import Planner, lowers
from ...fusion.steps import Step
from ...ir.expressions import constant, load
from ...ir.launch import Launch, Record
from ...ir.scalars import cdiv, size
from ...ir.views import temporary
from .operands import ABSENT, FLOAT, Operands, Output, add_step
from .scores import LOG2_E, Scores, dump_dropout, operand_type
from .tiles import copying, forward_tiles, safe_step, together

_ROW_RESULTS = ("stats", "max", "sum_exp")
_ONE_COLUMN = ((0, 1),)


class Forward(Step):
    tunable = "m n warps stages splits variant"

    def __init__(self, operands: Operands) -> None:
        node, dtype = operands.node, operand_type(operands, list("qkv"), may_stay_fp8=True)
        self.scores, self.mma_types = Scores(operands, dtype), [dtype]
        self.q, self.k, self.v = (operands.rows(port, dtype) for port in "qkv")
        self.sink, self.amax_s = self.scores.sink(), operands.amax("amax_s")
        self.outputs = {
            "o": Output(operands, "o", operands.factor("descale_s", "descale_v"), operands.factor("scale_o"))
        }
        for port in filter(node.__contains__, _ROW_RESULTS):
            in_bits = port == "stats" and node.attr("stats_use_log2")
            self.outputs[port] = Output(operands, port, scale=constant(LOG2_E) if in_bits else None)
        self.group = 1 if "block_mask" in node else math.gcd(self.k.group, self.v.group)

    def choices(self) -> Sequence[Tiles]:
        return forward_tiles(self.scores, self.group)

    def launches(self, tiles: Tiles) -> Iterable[Launch]:
        scores, sizes = self.scores, self.scores.size
        is_masked = "block_mask" in scores.node
        if is_masked and max(tiles.m, tiles.n) > MASK_TILE:
            raise unsupported(f"a block mask needs tiles of at most {MASK_TILE}, not {tiles.m} x {tiles.n}")
        if scores.dtype.bits == 8:
            tiles = replace(tiles, n=max(tiles.n, 32))
        tiles = replace(tiles, n=safe_step(scores, tiles.n, tiles.m, [self.q]))
        pack, rows = self.group if tiles.has("pack") else 1, sizes.batch * sizes.heads * sizes.queries
        resident, streamed = copying(scores, tiles, (self.k, self.v))
        writers = {port: out.writer(self.v.parts if port == "o" else _ONE_COLUMN) for port, out in self.outputs.items()}
        partial = temporary((rows, tiles.splits, 4 + sum(self.v.parts[-1])), FLOAT) if tiles.splits > 1 else None
        shared = {
            "scores": scores.record,
            "results": Record("attention.kernels.forward.Results", dict.fromkeys(_ROW_RESULTS, ABSENT) | writers),
            "amax_s": self.amax_s,
            "partial": partial,
            "splits": size(tiles.splits) if partial else 1,
        }
        owners, blocks = sizes.batch * sizes.heads // pack, cdiv(sizes.queries * pack, tiles.m) * tiles.splits
        arguments = {
            "q": self.q.reader(tiles.m * (resident and pack == 1)),
            "k": self.k.reader(tiles.n * streamed),
            "v": self.v.reader(tiles.n * streamed),
            "together": size(together(scores, owners, blocks, sizes.keys * pack / self.group)),
            "sink": self.sink,
            "BM": tiles.m,
            "BN": tiles.n,
            "PACK": pack,
            "RETREAT": streamed and scores.has_lengths,
            "DIES": scores.planner.target.xcds,
        }
        yield Launch(
            "attention.kernels.forward.forward", owners * blocks, tiles, shared | arguments, nonnegative_offsets=True
        )
        if partial:
            yield Launch(
                "attention.kernels.forward.merge", rows, Tiles(), shared | {"BS": 32}, nonnegative_offsets=True
            )


@lowers(sdpa)
def _sdpa(node: Node, planner: Planner) -> None:
    step = Forward(operands := Operands(node, planner))
    add_step(planner, step, list(step.outputs.values()), step.amax_s)
    if step.amax_s:
        planner.define(node["amax_s"], load(step.amax_s))
    dump_dropout(node, planner, operands)


@lowers(attention_score)
def _attention_score(node: Node, planner: Planner) -> None:
    """The attention node that reads the scores makes them."""
