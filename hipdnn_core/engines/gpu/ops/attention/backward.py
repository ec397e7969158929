"""Attention's gradients: one step for dQ, one or two for dK and dV, and one each for dBias and the sinks."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

from .....graph.node import Node
from .....graph.types import DataType
from .....ops.attention import sdpa_backward
from ...codegen.accessors import Space
from ...configs.attention import (
    DbiasConfig,
    DkDvConfig,
    DqConfig,
    dbias_config,
    dbias_splits,
    dk_dv_configs,
    dq_configs,
    fits_dk_and_dv,
    heads_in_flight,
    safe_step,
    saves_dropout_mask,
)
from ...configs.attention_gluon import GluonConfig, gluon_dk_dv_configs, gluon_dq_configs
from ...fusion.planner import Planner, lowers
from ...fusion.steps import C, Step
from ...ir.expressions import Epilogue, load
from ...ir.launch import Config, Launch, Record
from ...ir.scalars import cdiv, extent, size
from ...ir.views import temporary
from ..gemm.split_k import SplitK
from ..sequences import is_ragged
from .operands import ABSENT, FLOAT, ONE_COLUMN, Operands, Output, add_step, computed_widths, function_of, times
from .scores import Scores, dump_dropout, operand_type

_SAVED_UNIT = 16
"""Each sequence's saved rows are a multiple of it."""
_MASK_BITS = 16
_MERGED_KEYS = 8
_SINK_ROWS = 1024


class Backward:
    """What the steps share."""

    def __init__(self, operands: Operands) -> None:
        node, sizes, factor = operands.node, operands.size, operands.factor
        ports = [port for port in ("q", "k", "v", "do", "q_t", "k_t", "do_t") if port in node]
        self.dtype = operand_type(operands, ports)
        self.scores = scores = Scores(operands, self.dtype)
        self.rows = {port: operands.rows(port, self.dtype) for port in ports}
        self.rows |= {port: operands.rows(port, FLOAT) for port in ("o", "stats", "do_f16") if port in node}
        longest = cdiv(sizes.queries, _SAVED_UNIT) * _SAVED_UNIT
        total = node.attr("max_total_seq_len_q") or 0
        self._is_packed = is_packed = is_ragged(node["q"]) and total > 0
        pitch = sizes.batch * longest
        if is_packed:
            pitch = min(max((total // _SAVED_UNIT + sizes.batch) * _SAVED_UNIT, longest), pitch)
        self.saved = temporary((sizes.heads, pitch, 2), FLOAT)
        self.amax = operands.amax("amax_dp")
        self.mask = None
        if (
            node.attr("dropout_probability")
            and not operands.planner.minimal_workspace
            and saves_dropout_mask(scores.problem)
        ):
            self.mask = temporary((sizes.batch, sizes.heads, cdiv(sizes.keys, _MASK_BITS), longest), DataType.HALF)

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
            "mask": self.mask,
        }
        self.arguments = {"scores": scores.record, "chain": Record("attention.kernels.backward.Chain", fields)}
        late = None if is_early else scores.scale
        self.outputs = {}
        for port, scale, others in (("dq", late, "k dp"), ("dk", late, "q dp"), ("dv", None, "do s")):
            gains = list(filter(None, (scale, factor(*(f"descale_{other}" for other in others.split())))))
            self.outputs[port] = Output(operands, port, times(*gains) if gains else None, factor(f"scale_{port}"))

    def reader(self, port: str, tma_rows: int = 0) -> Record:
        """Q, K and their like have one cut of head_dim, and V, O and dO another."""
        chunks = self.rows["q" if port[0] in "qk" else "v"].chunks
        return self.rows[port].reader(tma_rows, chunks) if port in self.rows else ABSENT

    def writer(self, port: str) -> Record:
        return self.outputs[port].writer(self.rows["v" if port == "dv" else "q"].chunks)

    def suits_gluon(self, kept: Sequence[str], streamed: Sequence[str]) -> bool:
        """Not for fp8, nor for saved rows that are packed, since finding those takes a whole program."""
        is_simple = not (self.amax or self._is_packed or "scale_dp" in self.scores.node or "q_t" in self.rows)
        return is_simple and self.scores.suits_gluon(*([self.rows[port] for port in each] for each in (kept, streamed)))

    def tma_use(self, is_wanted: bool, *streamed: str) -> tuple[bool, bool]:
        return self.scores.tma_use(is_wanted, [self.rows[port] for port in streamed if port in self.rows])


class _Gradient(Step[C]):
    def __init__(self, backward: Backward) -> None:
        self.backward = backward
        self.scores = backward.scores
        self.target = backward.scores.planner.target
        self.mma_types = [backward.dtype]


class Dq(_Gradient[DqConfig | GluonConfig]):
    def choices(self) -> Sequence[DqConfig | GluonConfig]:
        portable = dq_configs(self.scores.problem, self.target)
        if self.backward.suits_gluon(("q", "do"), ("k", "v")):
            return [*gluon_dq_configs(self.scores.problem, self.target), *portable]
        return portable

    def launches(self, config: DqConfig | GluonConfig) -> Iterable[Launch]:
        return [self._gluon_launch(config)] if isinstance(config, GluonConfig) else self._portable_launches(config)

    def _gluon_launch(self, config: GluonConfig) -> Launch:
        backward, scores, sizes, rows = self.backward, self.scores, self.scores.size, self.backward.rows
        heads, blocks = sizes.batch * sizes.heads, cdiv(sizes.queries, config.m)
        in_flight = heads_in_flight(scores.problem, self.target, heads, blocks, sizes.keys // rows["k"].group)
        arguments = {
            **backward.arguments,
            **{port: backward.reader(port, scores.kept_by_tma(rows[port])) for port in ("q", "do")},
            **{port: backward.reader(port, config.n) for port in "kv"},
            **self._row_arguments(),
            "in_flight": size(in_flight),
        }
        return scores.gluon_launch("gluon_backward.sdpa_bwd_dq_gluon", heads * blocks, config, arguments)

    def _row_arguments(self) -> dict[str, Record]:
        backward, rows = self.backward, self.backward.rows
        return {
            "o": backward.reader("o"),
            "stats": rows["stats"].reader(chunks=ONE_COLUMN),
            "wide_do": backward.reader("do_f16" if "do_f16" in rows else "do"),
            "dq": backward.writer("dq"),
        }

    def _portable_launches(self, config: DqConfig) -> Iterable[Launch]:
        backward, scores, sizes, rows = self.backward, self.scores, self.scores.size, self.backward.rows
        config = replace(config, n=safe_step(config.n, config.m, computed_widths(rows["q"], rows["do"]), self.target))
        tma_resident, tma_streamed = backward.tma_use(config.tma and not config.reload, "k", "v", "k_t")
        heads = sizes.batch * sizes.heads
        blocks = cdiv(sizes.queries, config.m)
        in_flight = heads_in_flight(scores.problem, self.target, heads, blocks, sizes.keys // rows["k"].group)
        arguments = {
            **backward.arguments,
            **{port: backward.reader(port, config.m if tma_resident else 0) for port in ("q", "do")},
            **{port: backward.reader(port, config.n if tma_streamed else 0) for port in ("k", "v", "k_t")},
            **self._row_arguments(),
            "in_flight": size(in_flight),
            "BM": config.m,
            "BN": config.n,
            "RETREAT": tma_streamed and scores.has_lengths,
            "RELOAD": config.reload,
            "BRANCHLESS": config.branchless,
            "HALF_UP": config.half_up,
            "XCDS": self.target.xcds,
        }
        yield scores.launch("backward.sdpa_bwd_dq", heads * blocks, config, arguments)


class DkDv(_Gradient[DkDvConfig | GluonConfig]):
    def __init__(self, backward: Backward, ports: Sequence[str]) -> None:
        """`ports` are `dk`, `dv` or both."""
        super().__init__(backward)
        self.ports = ports
        self.operand = backward.rows[ports[0].removeprefix("d")]

    def choices(self) -> Sequence[DkDvConfig | GluonConfig]:
        problem, sizes, group = self.scores.problem, self.scores.size, self.operand.group
        portable = dk_dv_configs(problem, self.target, group)
        if sizes.heads_k == sizes.heads_v and self.backward.suits_gluon(("k", "v"), ("q", "do")):
            return [*gluon_dk_dv_configs(problem, self.target, group), *portable]
        return portable

    def launches(self, config: DkDvConfig | GluonConfig) -> Iterable[Launch]:
        return [self._gluon_launch(config)] if isinstance(config, GluonConfig) else self._portable_launches(config)

    def _gluon_launch(self, config: GluonConfig) -> Launch:
        backward, scores, sizes, rows = self.backward, self.scores, self.scores.size, self.backward.rows
        heads, blocks = sizes.batch * sizes.heads_k, cdiv(sizes.keys, config.m)
        in_flight = heads_in_flight(scores.problem, self.target, heads, blocks, sizes.queries * self.operand.group)
        arguments = {
            **backward.arguments,
            **{port: backward.reader(port, config.n) for port in ("q", "do")},
            **{port: backward.reader(port, scores.kept_by_tma(rows[port])) for port in "kv"},
            **{port: backward.writer(port) if port in self.ports else ABSENT for port in ("dk", "dv")},
            "in_flight": size(in_flight),
        }
        return scores.gluon_launch("gluon_backward.sdpa_bwd_dk_dv_gluon", heads * blocks, config, arguments)

    def _portable_launches(self, config: DkDvConfig) -> Iterable[Launch]:
        backward, scores, sizes, rows = self.backward, self.scores, self.scores.size, self.backward.rows
        config = replace(config, m=safe_step(config.m, config.n, computed_widths(rows["k"], rows["v"]), self.target))
        streamed = "q", "do", "q_t", "do_t"
        tma_resident, tma_streamed = backward.tma_use(config.tma and not config.reload, *streamed)
        kv_heads = self.operand.view.dims[1]
        heads = sizes.batch * kv_heads
        blocks = cdiv(sizes.keys, config.n) * config.splits
        in_flight = heads_in_flight(scores.problem, self.target, heads, blocks, sizes.queries * self.operand.group)

        is_split = config.splits > 1
        writers = {port: backward.writer(port) for port in self.ports}
        widths = {"dk": sizes.depth, "dv": sizes.depth_v}
        partial = {port: temporary((heads, sizes.keys, config.splits, widths[port]), FLOAT) for port in self.ports}
        shared = {"scores": scores.record, "splits": size(config.splits) if is_split else 1, "heads": size(kv_heads)}
        arguments = {
            **backward.arguments,
            **shared,
            **{port: backward.reader(port, config.m if tma_streamed else 0) for port in streamed},
            **{port: backward.reader(port, config.n if tma_resident else 0) for port in "kv"},
            **{port: writers.get(port, ABSENT) for port in widths},
            "partial": tuple(partial.get(port, 0) for port in widths) if is_split else None,
            "in_flight": size(in_flight),
            "GROUP": self.operand.group,
            "BM": config.m,
            "BN": config.n,
            "RETREAT": tma_streamed and scores.has_lengths,
            "EARLY_DP": config.early_dp,
            "RELOAD": config.reload,
            "BRANCHLESS": config.branchless,
            "HALF_UP": config.half_up,
            "XCDS": self.target.xcds,
        }
        yield scores.launch("backward.sdpa_bwd_dk_dv", heads * blocks, config, arguments)
        for port in self.ports if is_split else ():
            merged = shared | {"x": writers[port], "partial": partial[port], "BN": _MERGED_KEYS}
            yield scores.launch("backward.sdpa_bwd_merge", heads * cdiv(sizes.keys, _MERGED_KEYS), Config(), merged)


class _Summed(_Gradient[C]):
    """The gradient of a tensor that is broadcast to the scores."""

    def __init__(self, backward: Backward, port: str) -> None:
        super().__init__(backward)
        self.tensor = self.scores.node[port]
        self.epilogue = Epilogue(self.tensor.dims)
        self.dims = (1, 1, 1, 1, *self.tensor.dims)[-4:]
        self.matrices = self.dims[0] * self.dims[1]
        self.summed = tuple(count == 1 for count in self.dims)
        self.sharers = math.prod(count for count, own in zip(self.scores.size.scores[:2], self.dims) if own == 1)


class Dbias(_Summed[DbiasConfig]):
    def choices(self) -> Sequence[DbiasConfig]:
        config = dbias_config(self.scores.problem, self.target)
        return [replace(config, splits=dbias_splits(self._tiles(config), self._steps(config), self.target))]

    def launches(self, config: DbiasConfig) -> Iterable[Launch]:
        writer = Space(self.dims, [0, 1], [2], [3], uniform=1).writer(self.epilogue)
        split_k = SplitK((self.matrices, *self.dims[2:]), config.splits if self.matrices else 1, FLOAT, writer)
        arguments = {
            **self.backward.arguments,
            **{port: self.backward.reader(port) for port in ("q", "k", "v", "do")},
            "c": split_k.writer,
            "matrices": size(self.matrices),
            "steps": size(self._steps(config)),
            "share": size(cdiv(self._steps(config), config.splits)),
            "SUMMED": self.summed,
            "BM": config.m,
            "BN": config.n,
        }
        yield self.scores.launch("backward.sdpa_bwd_dbias", self._tiles(config) * config.splits, config, arguments)
        yield from split_k.reduction()

    def _tiles(self, config: DbiasConfig) -> int:
        return self.matrices * cdiv(self.dims[2], config.m) * cdiv(self.dims[3], config.n)

    def _steps(self, config: DbiasConfig) -> int:
        """The blocks of scores that add to one tile."""
        sizes = self.scores.size
        blocks = cdiv(sizes.queries, config.m), cdiv(sizes.keys, config.n)
        return self.sharers * math.prod(count for count, summed in zip(blocks, self.summed[2:]) if summed)


class Dsink(_Summed[Config]):
    def __init__(self, backward: Backward, port: str) -> None:
        super().__init__(backward, port)
        self.sink = self.scores.sink()

    def choices(self) -> Sequence[Config]:
        return [Config()]

    def launches(self, config: Config) -> Iterable[Launch]:
        arguments = {
            **self.backward.arguments,
            "sink": self.sink,
            "c": Space(self.dims, [0, 1], uniform=1).writer(self.epilogue),
            "sharers": size(self.sharers),
            "SUMMED": self.summed,
            "BM": _SINK_ROWS,
        }
        yield self.scores.launch("backward.sdpa_bwd_dsink", self.matrices, config, arguments)


@lowers(sdpa_backward)
def _sdpa_backward(node: Node, planner: Planner) -> None:
    backward = Backward(operands := Operands(node, planner))
    sizes, outputs = operands.size, backward.outputs
    kinds: dict[str, type[_Summed]] = {"dbias": Dbias, "dsink_token": Dsink}
    sums = [kind(backward, port) for port, kind in kinds.items() if port in node]
    delta_scale = operands.factor("descale_o", "descale_do")

    add_step(planner, Dq(backward), [outputs["dq"]], backward.saved, backward.amax, backward.mask)
    is_one_pass = sizes.heads_k == sizes.heads_v and fits_dk_and_dv(backward.scores.problem)
    for ports in [("dk", "dv")] if is_one_pass else [("dk",), ("dv",)]:
        add_step(planner, DkDv(backward, ports), [outputs[port] for port in ports])
    for step in sums:
        planner.add(step, step.epilogue)
        planner.define(
            step.tensor, times(step.epilogue.result(FLOAT), delta_scale if isinstance(step, Dsink) else None)
        )
    if backward.amax:
        planner.define(node["amax_dp"], load(backward.amax))
    dump_dropout(node, planner, operands)
