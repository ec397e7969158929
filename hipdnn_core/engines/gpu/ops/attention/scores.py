"""Attention's options, as the expressions that its kernels apply to a block of scores."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from .....graph.errors import unsupported
from .....graph.node import Node
from .....graph.tensor import TensorAttributes
from .....graph.traced import smaller
from .....graph.types import DataType
from .....ops.attention import MASK_TILE, length_port, narrow_type
from ...codegen.accessors import Space
from ...configs.attention import AttentionProblem
from ...configs.attention_gluon import CONSUMER_ROWS, GluonConfig
from ...fusion.planner import Planner
from ...ir.dtypes import holds
from ...ir.expressions import (
    Apply,
    Epilogue,
    Expr,
    Iota,
    Load,
    Result,
    apply,
    constant,
    index_along,
    iota,
    load,
    number,
    where,
)
from ...ir.launch import Config, Fused, Launch, Record
from ...ir.primitives import Op
from ...ir.scalars import coarse_extent, extent, real, size
from ..pointwise.lowering import callback_result
from ..sequences import per_sequence
from .operands import FLOAT, INT32, INT64, Operands, Rows, function_of, is_decoding, times

LOG2_E = math.log2(math.e)
_SMALLEST_FACTOR = 2.0**-40
_LARGEST_FACTOR = 2.0
"""Below it, the power of two that stands in for a factor cannot make a score overflow."""


def operand_type(operands: Operands, ports: list[str], may_stay_fp8: bool = False) -> DataType:
    """The fastest type that holds all of these operands exactly."""
    node, target = operands.node, operands.planner.target
    types = {operands.exact_type(port) for port in ports}
    if DataType.DOUBLE in (*types, node.compute_type):
        raise node.unsupported("attention in DOUBLE runs on the reference engine only")
    rounds_alike = types == {narrow_type(node, "q")} <= {DataType.FP8_E4M3, DataType.FP8_E5M2}
    if may_stay_fp8 and rounds_alike and target.has_fp8_attention:
        return types.pop()
    halves = (DataType.HALF, DataType.BFLOAT16)
    return next((shared for shared in halves if all(holds(shared, dtype) for dtype in types)), FLOAT)


def _precision(planner: Planner) -> str:
    """Where the matrix units have no float32, three products of its TF32 halves keep about 21 bits."""
    if planner.tf32:
        return "tf32"
    return "ieee" if planner.target.has_float32_mma else "tf32x3"


def _is_uniform(value: Expr) -> bool:
    """Whether it is one number for all scores, which a kernel computes before its loop."""
    return not any(
        isinstance(each, Result | Iota) or (isinstance(each, Load) and math.prod(each.source.dims) > 1)
        for each in value.subexpressions
    )


def _cheaper(value: Expr) -> Expr:
    """A step of `score_mod`, no more exact than 16-bit operands have left the scores. Work on indices stays exact."""
    if not (isinstance(value, Apply) and value.dtype == FLOAT and value.epilogue):
        return value
    match value.op, value.operands:
        case Op.TANH, _:
            return replace(value, op=Op.ROUGH_TANH)
        case Op.DIVIDE | Op.DIV, (x, divisor) if _is_uniform(divisor):
            return _cheaper(replace(value, op=Op.MUL, operands=(x, apply(Op.DIV_RN, constant(1.0), divisor))))
        case Op.DIVIDE, _:
            return replace(value, op=Op.DIV)
        case Op.MUL, (Apply(op=Op.MUL, operands=(x, first)), second) if _is_uniform(first) and _is_uniform(second):
            return replace(value, operands=(x, first * second))
    return value


class Scores:
    def __init__(self, operands: Operands, dtype: DataType) -> None:
        node, planner = self.node, self.planner = operands.node, operands.planner
        self.operands, self.size, self.dtype = operands, operands.size, dtype
        self.has_lengths = bool(length_port(node, "q") or length_port(node, "kv"))
        value = node.attr("attn_scale_value")
        self.scale = operands.factor("scale") if value is None else number(value)

        self._epilogue = Epilogue(self.size.scores)
        qk = self._epilogue.result(FLOAT)
        self._known: dict[TensorAttributes, Expr] = {}
        factors = list(filter(None, (self.scale, operands.factor("descale_q", "descale_k"))))
        scaled = times(qk, times(*factors)) if factors else qk
        score = self._biased(self.modified("score", scaled))
        self.reads_tensors = any(
            isinstance(part, Load) and math.prod(part.source.dims) > 1 for part in score.subexpressions
        )

        read_keys = coarse_extent if is_decoding(self.size.scores) else extent
        self._fields: dict[str, Any] = {
            "batch": size(self.size.batch),
            "heads": size(self.size.heads),
            "queries": size(self.size.queries),
            "keys": (read_keys if self.reads_tensors else size)(self.size.keys),
            "count_queries": per_sequence(operands.length("q")),
            "count_keys": per_sequence(operands.length("kv")),
            "BOTTOM_RIGHT": self.size.bottom_right,
            "PRECISION": _precision(planner) if dtype == FLOAT else "ieee",
            "left": None if self.size.left is None else size(self.size.left),
            "right": None if self.size.right is None else size(self.size.right),
            "shown": self._shown(),
            "narrow": self.narrowing("q", "scale_s"),
            **self._dropout(),
        }
        # Where a known, positive scale is all there is, the softmax applies it along with the change of base.
        scale = 1.0 if value is None else value
        is_known = "scale" not in node and not operands.factor("descale_q", "descale_k")
        if not (score is scaled and is_known and _SMALLEST_FACTOR < scale * LOG2_E < _LARGEST_FACTOR):
            self._fields["score"] = function_of(score, self._epilogue, self.size.scores)
            scale = 1.0
        self._fields |= {
            "FUSED": dtype != FLOAT and not node.options.get("unfuse_fma"),
            "ONLY_SCALED": score is scaled,
            "scale": real(scale),
            "factor": real(scale * LOG2_E),
            "exact_factor": real(2.0 ** math.floor(math.log2(scale * LOG2_E))),
        }

    @property
    def record(self) -> Record:
        return Record("attention.kernels.scoring.Scores", self._fields)

    @property
    def problem(self) -> AttentionProblem:
        sizes = self.size
        return AttentionProblem(
            batch=sizes.batch,
            heads=sizes.heads,
            queries=sizes.queries,
            keys=sizes.keys,
            head_dim=sizes.depth,
            head_dim_v=sizes.depth_v,
            dtype=self.dtype,
            reads_tensors=self.reads_tensors,
            has_dropout="kept" in self._fields,
            has_score_mod="score" in self.node,
            has_fp8_weights=narrow_type(self.node, "q") is not None,
            has_window=sizes.left is not None,
            has_lengths=self.has_lengths,
            is_causal=sizes.right is not None,
        )

    @property
    def label(self) -> str:
        """For a kernel's name, such as `d128_causal`."""
        sizes = self.size
        options = {
            f"d{sizes.depth}": True,
            f"dv{sizes.depth_v}": sizes.depth_v != sizes.depth,
            "causal": sizes.right is not None,
            "window": sizes.left is not None,
            "paged": "page_table_k" in self.node or "page_table_v" in self.node,
            "dropout": "kept" in self._fields,
        }
        return "_".join(word for word, applies in options.items() if applies)

    def launch(self, kernel: str, programs: int, config: Config, arguments: dict[str, Any]) -> Launch:
        path = f"attention.kernels.{kernel}"
        return Launch(path, programs, config, arguments, nonnegative_offsets=True, label=self.label)

    def gluon_launch(self, kernel: str, tiles: int, config: GluonConfig, arguments: dict[str, Any]) -> Launch:
        if config.consumers not in ((2, 3) if "CONSUMERS" in arguments else (2,)):
            raise unsupported(f"{kernel} cannot have {config.consumers} consumers")
        programs = smaller(tiles, self.planner.target.compute_units) if config.persistent else tiles
        shared = {"tiles": size(tiles), "BN": config.n, "STAGES": config.stages}
        config = replace(config, max_registers=config.registers_at_launch)
        return self.launch(kernel, programs, config, {**arguments, **shared, "RETREAT": self.has_lengths})

    def kept_by_tma(self, rows: Rows) -> int:
        """The `tma_rows` of an operand that a Gluon kernel keeps."""
        return 0 if self.has_lengths or rows.start else CONSUMER_ROWS

    def suits_gluon(self, resident: Sequence[Rows], streamed: Sequence[Rows]) -> bool:
        """The Gluon kernels hand TMA's tiles straight to the matrix units, and load nothing else in their loops."""
        loads_more = self.reads_tensors or any(map(self._fields.get, ("shown", "kept", "narrow")))
        are_plain = not any(rows.is_computed for rows in (*resident, *streamed))
        return are_plain and not loads_more and self.tma_use(True, streamed)[1]

    def tma_use(self, is_wanted: bool, streamed: Iterable[Rows], is_padded: bool = False) -> tuple[bool, bool]:
        """Whether TMA fetches the operands that a program keeps, and those that its loop goes through.

        It knows no sequence's length, so then the last block must be padded, or able to move back.
        """
        can = is_wanted and self.planner.target.has_tma and all(rows.tma_view for rows in streamed)
        may_retreat = not (self.reads_tensors or self._fields.get("seed") or self._fields["shown"])
        return can and not self.has_lengths, can and (not self.has_lengths or is_padded or may_retreat)

    def modified(self, port: str, given: Expr) -> Expr:
        """What the `score_mod` callback on this port makes of `given`."""
        if port not in self.node:
            return given
        self._known[self.node[port]] = given
        result = callback_result(self.planner, self.node[f"modified_{port}"], self._known).to(FLOAT)
        return result if self.dtype == FLOAT else result.rewritten(_cheaper)

    def gradient(self, factor: Expr | None) -> Fused | None:
        """From Q K^T and the gradient of the score to that of Q K^T, unless they are the same."""
        epilogue = Epilogue(self.size.scores, list(self._epilogue.results))
        given = epilogue.result(FLOAT)
        value = times(self.modified("dscore", given), factor)
        return None if value is given else function_of(value, epilogue, self.size.scores)

    def narrowing(self, port: str, scale: str) -> Fused | None:
        """Scales an operand of a GEMM, and rounds it to the fp8 type of the port unless the GEMM itself will."""
        if scale not in self.node:
            return None
        epilogue, dtype = Epilogue(()), narrow_type(self.node, port)
        value = times(epilogue.result(FLOAT), self.operands.factor(scale))
        return function_of(value.to(dtype) if dtype and dtype != self.dtype else value, epilogue)

    def sink(self) -> Fused | None:
        if "sink_token" not in self.node:
            return None
        dims = (*self.size.scores[:2], 1, 1)
        return Space(dims, [0], [1], uniform=2).mapper(Epilogue(dims), self._read("sink_token"))

    def _read(self, port: str) -> Expr:
        return self.planner.read(self.node[port]).to(FLOAT)

    def _biased(self, score: Expr) -> Expr:
        if "attn_mask" in self.node:
            score += self._read("attn_mask")
        if self.node.attr("alibi_mask"):
            head, row, column = (index_along(axis, self.size.scores) for axis in (1, 2, 3))
            whole = number(2 ** int(math.log2(max(self.size.heads, 1))))
            slope = apply(Op.EXP2, -8 / whole * where(head < whole, head + 1.0, head - whole + 0.5))
            score += slope * (column - row)
        return score

    def _shown(self) -> Fused | None:
        if "block_mask" not in self.node:
            return None
        mask, dims = self.planner.view(self.node["block_mask"]), self.size.scores
        row, tile = (index_along(axis, dims) // MASK_TILE for axis in (2, 3))
        shift = row * number(mask.strides[2], INT64) + tile // 8 * number(mask.strides[3], INT64)
        byte = load(mask.sliced([*map(range, mask.dims[:2]), range(1), range(1)]), shift)
        return function_of((byte.to(INT32) >> tile % 8 & 1).differs(0), dims=dims)

    def _dropout(self) -> dict[str, Any]:
        node, epilogue, fields = self.node, Epilogue(self.size.scores), {}
        given = epilogue.result(FLOAT)
        factor = self._read("dropout_mask") if "dropout_mask" in node else None
        if probability := node.attr("dropout_probability"):
            factor = number(1 / (1 - probability))
            fields = {port: function_of(self.planner.read(node[port]).to(INT64)) for port in ("seed", "offset")}
        value = times(given, factor, self.operands.factor("dropout_scale"))
        if value is given:
            return {}
        kept = function_of(value, epilogue, self.size.scores)
        return {**fields, "probability": real(probability) if probability else None, "kept": kept}


def dump_dropout(node: Node, planner: Planner, operands: Operands) -> None:
    """Defines `rng_dump`, which needs no attention kernel."""
    if "rng_dump" in node:
        dims, pitch = operands.size.scores, operands.size.dropout_pitch
        seed, offset = (planner.read(node[port]).to(INT64) for port in ("seed", "offset"))
        index = iota(dims, (dims[1] * dims[2] * pitch, dims[2] * pitch, pitch, 1))
        threshold = number(node.attr("dropout_probability"))
        kept = apply(Op.PHILOX_UNIFORM, seed, offset, index) >= threshold
        planner.define(node["rng_dump"], kept)
