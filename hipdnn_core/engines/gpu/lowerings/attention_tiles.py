"""Tile choice for attention: `m` counts queries and `n` keys."""

from collections.abc import Iterable
from dataclasses import replace

from ....graph.types import DataType
from ....runtime.targets import Target
from ..launch import Tiles, cdiv, power_of_two
from .attention_operands import Rows
from .attention_scores import Scores

_CACHED_BYTES = 24 << 20
"""Of operands that programs which run together may share, so that they stay in the last-level cache."""


def together(scores: Scores, rows: int) -> int:
    """How many owners of this many rows of two operands go block by block. Only a mask on the right needs more than one."""
    size, target = scores.size, scores.planner.target
    each = rows * (size.depth + size.depth_v) * scores.dtype.bits // 8
    return 1 if size.right is None else min(max(_CACHED_BYTES // target.dies // max(each, 1), 1), 256)


def copying(scores: Scores, tiles: Tiles, streamed: Iterable[Rows]) -> tuple[bool, bool]:
    """Whether the copy engine fetches the operands that a program keeps, and those that its loop goes through.

    It knows no sequence's length, so where there are lengths, the last block must be able to move back.
    """
    can = tiles.has("copy") and scores.planner.target.has_copy_engine and all(rows.copyable for rows in streamed)
    return can and not scores.has_lengths, can and (not scores.has_lengths or scores.may_retreat)


def forward_tiles(scores: Scores, group: int) -> list[Tiles]:
    return [Tiles(128, 64, warps=4, stages=2, variant="copy")] if scores.size.queries > 16 else [Tiles(16, 64, stages=3, variant="pack", splits=2)]


def queries_gradient_tiles(scores: Scores) -> list[Tiles]:
    return [Tiles(64, 64, warps=4, stages=2, variant="copy")]


def keys_gradient_tiles(scores: Scores) -> list[Tiles]:
    return [Tiles(64, 64, warps=4, stages=2, variant="copy")]


def bias_gradient_tiles(scores: Scores) -> Tiles:
    return Tiles(32, 32)
