"""Copies of K and V in the workspace, where many blocks of queries would otherwise each pay for a slow read."""

from collections.abc import Iterable, Sequence

from ...configs.attention import StagingConfig, is_worth_staging
from ...fusion.steps import Step
from ...ir.dtypes import NATIVE_FP8
from ...ir.launch import Launch, Native, stride
from ...ir.scalars import cdiv, size
from ...ir.views import temporary
from ..gemm.staging import padded_strides
from .operands import Rows
from .scores import Scores

_LONGEST_BLOCK = 256
"""Of keys, in any config. A copy has zeros from each sequence's end to the next multiple."""
_ROW_ALIGNMENT = 16


def staged(scores: Scores, rows: Rows, is_v: bool) -> Rows:
    """The operand as the forward pass should read it. A copy is dense, and has the type of the matrix units."""
    planner, sizes = scores.planner, scores.size
    k_major = is_v and scores.dtype.bits == 8 and not planner.target.transposes_any_operand
    is_widened = rows.view.bits == 8 and scores.dtype.bits > 8
    is_gathered = bool(rows.table) and planner.target.has_tma
    is_packed = bool(rows.table or rows.start)
    if planner.minimal_workspace or not (k_major or is_widened or is_gathered):
        return rows
    if not is_worth_staging(scores.problem, rows.group, is_packed, is_fp8=k_major or is_widened):
        return rows
    _, heads, _, head_dim = rows.view.dims
    dims = sizes.batch, heads, cdiv(sizes.keys, _LONGEST_BLOCK) * _LONGEST_BLOCK, head_dim
    view = temporary(dims, scores.dtype, padded_strides(dims, 2 if k_major else 3, scores.dtype, _ROW_ALIGNMENT))
    is_fp8 = scores.dtype in NATIVE_FP8
    copy = Rows(view, rows.group, dtype=scores.dtype, converts=is_fp8, is_padded=True, k_major=k_major)
    planner.add(Staging(scores, rows, copy), writes=[view])
    return copy


class Staging(Step[StagingConfig]):
    def __init__(self, scores: Scores, source: Rows, copy: Rows) -> None:
        self.scores = scores
        self.source = source
        self.copy = copy

    def choices(self) -> Sequence[StagingConfig]:
        return [StagingConfig()]

    def launches(self, config: StagingConfig) -> Iterable[Launch]:
        view = self.copy.view
        batch, heads, length, _ = view.dims
        arguments = {
            "x": self.source.reader(),
            "scores": self.scores.record,
            "copy": Native(view) if self.copy.converts else view,
            "pitch": stride(view, view.strides[3 if self.copy.k_major else 2]),
            "heads": size(heads),
            "length": size(length),
            "PADDED_TO": _LONGEST_BLOCK,
            "K_MAJOR": self.copy.k_major,
            "BN": config.n,
        }
        yield self.scores.launch("staging.sdpa_stage", batch * heads * (length // config.n), config, arguments)
