"""Attention's forward pass."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

from .....graph.errors import unsupported
from .....graph.node import Node
from .....ops.attention import MASK_TILE, attention_score, sdpa
from ...configs.attention import ForwardConfig, forward_configs, heads_in_flight, safe_step
from ...configs.attention_gluon import GluonConfig, gluon_forward_configs
from ...fusion.planner import Planner, lowers
from ...fusion.steps import Step
from ...ir.expressions import constant, load
from ...ir.launch import Config, Launch, Record
from ...ir.scalars import cdiv, size
from ...ir.views import temporary
from .operands import ABSENT, FLOAT, ONE_COLUMN, Operands, Output, add_step, computed_widths
from .scores import LOG2_E, Scores, dump_dropout, operand_type
from .staging import staged

_ROW_RESULTS = ("stats", "max", "sum_exp")
_SHORTEST_FP8_K = 32
_SLOT_HEADER = 4
"""The floats before a split's row of O."""
_MERGED_AT_ONCE = 32


class Forward(Step[ForwardConfig | GluonConfig]):
    def __init__(self, operands: Operands) -> None:
        node = operands.node
        dtype = operand_type(operands, list("qkv"), may_stay_fp8=True)
        self.scores = Scores(operands, dtype)
        self.mma_types = [dtype]
        self.q = operands.rows("q", dtype)
        self.k, self.v = (staged(self.scores, operands.rows(port, dtype), is_v=port == "v") for port in "kv")
        self.sink = self.scores.sink()
        self.amax_s = operands.amax("amax_s")
        self.outputs = {
            "o": Output(operands, "o", operands.factor("descale_s", "descale_v"), operands.factor("scale_o"))
        }
        for port in filter(node.__contains__, _ROW_RESULTS):
            in_bits = port == "stats" and node.attr("stats_use_log2")
            self.outputs[port] = Output(operands, port, scale=constant(LOG2_E) if in_bits else None)
        self.group = 1 if "block_mask" in node else math.gcd(self.k.group, self.v.group)

    def choices(self) -> Sequence[ForwardConfig | GluonConfig]:
        problem, target = self.scores.problem, self.scores.planner.target
        portable = forward_configs(problem, target, self.group)
        can_use_gluon = self.scores.suits_gluon([self.q], [self.k, self.v]) and not self.amax_s
        return [*gluon_forward_configs(problem, target), *portable] if can_use_gluon else portable

    def launches(self, config: ForwardConfig | GluonConfig) -> Iterable[Launch]:
        return [self._gluon_launch(config)] if isinstance(config, GluonConfig) else self._portable_launches(config)

    def _gluon_launch(self, config: GluonConfig) -> Launch:
        scores, sizes, target = self.scores, self.scores.size, self.scores.planner.target
        heads, blocks = sizes.batch * sizes.heads, cdiv(sizes.queries, config.m)
        arguments = {
            "scores": scores.record,
            "q": self.q.reader(scores.kept_by_tma(self.q)),
            "k": self.k.reader(config.n),
            "v": self.v.reader(config.n),
            "results": self.results(),
            "in_flight": size(heads_in_flight(scores.problem, target, heads, blocks, sizes.keys // self.group)),
            "sink": self.sink,
            "CONSUMERS": config.consumers,
        }
        return scores.gluon_launch("gluon_forward.sdpa_fwd_gluon", heads * blocks, config, arguments)

    def _portable_launches(self, config: ForwardConfig) -> Iterable[Launch]:
        scores, sizes, target = self.scores, self.scores.size, self.scores.planner.target
        if "block_mask" in scores.node and max(config.m, config.n) > MASK_TILE:
            raise unsupported(f"a block mask needs tiles of at most {MASK_TILE}, not {config.m} x {config.n}")
        step = max(config.n, _SHORTEST_FP8_K) if scores.dtype.bits == 8 else config.n
        config = replace(config, n=safe_step(step, config.m, computed_widths(self.q), target))
        pack = self.group if config.pack_gqa else 1
        # Keys past the end are masked whatever they hold, so only V needs zeros there. But a ragged K may end early.
        is_padded = self.v.is_padded and not self.k.start
        can_retreat = not self.v.k_major
        wants_tma = config.tma and (is_padded or can_retreat)
        tma_resident, tma_streamed = scores.tma_use(wants_tma, (self.k, self.v), is_padded)

        rows = sizes.batch * sizes.heads * sizes.queries
        is_split = config.splits > 1
        slot = _SLOT_HEADER + sum(self.v.chunks[-1])
        shared = {
            "scores": scores.record,
            "results": self.results(),
            "amax_s": self.amax_s,
            "partial": temporary((rows, config.splits, slot), FLOAT) if is_split else None,
            "splits": size(config.splits) if is_split else 1,
        }
        heads = sizes.batch * sizes.heads // pack
        blocks = cdiv(sizes.queries * pack, config.m) * config.splits
        arguments = {
            "q": self.q.reader(config.m if tma_resident and pack == 1 else 0),
            "k": self.k.reader(config.n if tma_streamed else 0, self.q.chunks),
            "v": self.v.reader(config.n if tma_streamed else 0),
            "in_flight": size(heads_in_flight(scores.problem, target, heads, blocks, sizes.keys * pack // self.group)),
            "sink": self.sink,
            "BM": config.m,
            "BN": config.n,
            "PACK": pack,
            "RETREAT": tma_streamed and scores.has_lengths and not is_padded,
            "BRANCHLESS": config.branchless,
            "HALF_UP": config.half_up,
            "XCDS": target.xcds,
        }
        yield scores.launch("forward.sdpa_fwd", heads * blocks, config, shared | arguments)
        if is_split:
            yield scores.launch("forward.sdpa_fwd_merge", rows, Config(), shared | {"BS": _MERGED_AT_ONCE})

    def results(self) -> Record:
        writers = {port: out.writer(self.v.chunks if port == "o" else ONE_COLUMN) for port, out in self.outputs.items()}
        return Record("attention.kernels.forward.Results", dict.fromkeys(_ROW_RESULTS, ABSENT) | writers)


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
