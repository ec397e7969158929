"""Tile choice for attention: `m` counts queries and `n` keys.

The variants: `copy` uses the copy engine, `pack` puts the heads that share K and V into one tile, and `early` starts
dP's product before the softmax.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from .....graph.types import DataType
from ...configs.tiles import Tiles
from ...ir.scalars import cdiv, power_of_two
from .operands import Rows
from .scores import Scores

_CACHED_BYTES = 16 << 20
"""Of operands that programs which run together may share, so that they stay in the last-level cache."""
_ROUNDS = 4
_FEW_KEYS = 128

Table = dict[str, dict[int, list[Tiles]]]
"""By family and by the largest head size served, best first. Hopper's are measured, but for backward's at 256.
The others were chosen to compile without spills, and have not been timed."""


def _tiles(m: int, n: int, warps: int, stages: int = 1, variant: str = "", registers: int = 0) -> Tiles:
    return Tiles(m, n, warps=warps, stages=stages, variant=variant, max_registers=registers)


_FORWARD: Table = {
    "hopper": {
        64: [_tiles(64, 64, 4, 3), _tiles(64, 128, 4, 2, "copy"), _tiles(128, 64, 8, 3)],
        96: [_tiles(128, 64, 4, 3, "copy"), _tiles(64, 64, 4, 2, "copy")],
        128: [_tiles(128, 64, 4, 2, "copy"), _tiles(64, 64, 4, 3, "copy"), _tiles(128, 128, 8, 3, "copy")],
        256: [_tiles(64, 64, 4, 3, "copy"), _tiles(128, 64, 8, 2, "copy")],
    },
    "cdna": {128: [_tiles(128, 64, 8), _tiles(64, 64, 4)], 256: [_tiles(64, 32, 4)]},
    "rdna": {64: [_tiles(128, 64, 8), _tiles(64, 32, 4)], 128: [_tiles(128, 32, 8), _tiles(32, 32, 4)]},
    "gfx11": {64: [_tiles(128, 64, 8), _tiles(64, 32, 4)], 128: [_tiles(128, 16, 8), _tiles(32, 32, 4)]},
    "generic": {128: [_tiles(64, 32, 4, 2)]},
}
_QUERIES_GRADIENT: Table = {
    "hopper": {
        96: [_tiles(64, 64, 4, 3, "copy"), _tiles(128, 64, 8, 3, "copy")],
        128: [_tiles(128, 64, 8, 3, "copy"), _tiles(64, 64, 4, 2, "copy")],
        256: [_tiles(64, 32, 4, 3, "copy")],
    },
    "cdna": {128: [_tiles(128, 32, 4), _tiles(64, 32, 4)], 256: [_tiles(64, 16, 4)]},
    "rdna": {64: [_tiles(128, 16, 8)], 128: [_tiles(64, 16, 4)]},
    "gfx11": {64: [_tiles(128, 16, 8)], 128: [_tiles(16, 16, 8)]},
    "generic": {128: [_tiles(64, 32, 4)]},
}
_KEYS_GRADIENT: Table = {
    "hopper": {
        64: [_tiles(64, 64, 4, 3, "copy", 168), _tiles(128, 64, 4, 2, "copy+early")],
        96: [_tiles(64, 64, 4, 3, "copy+early"), _tiles(64, 64, 4, 2, "copy+early")],
        128: [_tiles(64, 64, 4, 2, "copy+early"), _tiles(64, 128, 8, 3, "copy+early")],
        256: [_tiles(32, 64, 4, 3, "copy")],
    },
    "cdna": {128: [_tiles(32, 64, 4), _tiles(32, 128, 4)], 256: [_tiles(16, 64, 4)]},
    "rdna": {64: [_tiles(16, 64, 4)], 128: [_tiles(16, 32, 4)]},
    "gfx11": {64: [_tiles(32, 32, 8)], 128: [_tiles(16, 16, 4)]},
    "generic": {128: [_tiles(32, 64, 4)]},
}


def _listed(table: Table, scores: Scores) -> list[Tiles]:
    """FLOAT and the largest heads get the smallest tiles."""
    target, depth = scores.planner.target, max(scores.size.depth, scores.size.depth_v)
    # RDNA 3 holds each operand of its matrix units twice.
    by_depth = table["gfx11" if target.arch.startswith("gfx11") else target.family]
    listed = next((tiles for most, tiles in by_depth.items() if depth <= most), None)
    if scores.dtype == DataType.FLOAT or not listed:
        side = 32 if depth * scores.dtype.bits <= 64 * 32 else 16
        listed = [_tiles(side, side, 4 if depth <= 128 else 8, 2 if target.family == "hopper" else 1)]
    return [replace(tiles, mfma_size=16) for tiles in listed] if target.family == "cdna" else listed


def _within(tiles: Tiles, m: int, n: int) -> Tiles:
    warps = tiles.warps if tiles.m <= m and tiles.n <= n else min(tiles.warps, 4)
    return replace(tiles, m=min(tiles.m, m), n=min(tiles.n, n), warps=warps, max_registers=0)


def forward_tiles(scores: Scores, group: int) -> list[Tiles]:
    """`group` heads share K and V."""
    size, target, listed = scores.size, scores.planner.target, _listed(_FORWARD, scores)
    pack = group if size.queries < 128 else 1
    rows, units = size.queries * pack, target.compute_units

    def programs(tiles: Tiles) -> int:
        return max(size.batch * size.heads // pack * cdiv(rows, tiles.m), 1)

    if rows <= 32 and scores.dtype != DataType.FLOAT and size.depth <= 256:  # bound by memory
        n = 64 if size.depth <= 128 else 32
        stages = (4, 3) if target.family == "hopper" else (1, 2)
        listed = [replace(listed[0], m=16 if rows <= 16 else 32, n=n, warps=4, stages=s, variant="") for s in stages]
    elif size.keys <= _FEW_KEYS and target.family == "hopper" and listed[0].m >= 64:
        listed = [_tiles(64, 32 if scores.dtype.bits == 8 else 16, 4, 3), *listed]
    elif not scores.is_plain:
        listed = [_within(tiles, 64, 64) for tiles in listed]
    elif rows <= 64 or programs(listed[0]) < units:
        listed = sorted(listed, key=lambda tiles: tiles.m)
    choices = []
    for tiles in dict.fromkeys(listed):
        splits = min(int(units / programs(tiles) + 0.4), size.keys // (16 * power_of_two(tiles.m, high=64)))
        variant = "+".join(filter(None, (tiles.variant, "pack" * (pack > 1))))
        choices.append(replace(tiles, splits=max(splits, 1), variant=variant))
    return choices


def queries_gradient_tiles(scores: Scores) -> list[Tiles]:
    listed = _listed(_QUERIES_GRADIENT, scores)
    return listed if scores.is_plain else [_within(listed[0], 64, 32)]


def keys_gradient_tiles(scores: Scores, group: int) -> list[Tiles]:
    """Each program sums over `group` heads. With fewer programs than compute units, that sum is split."""
    size, units, listed = scores.size, scores.planner.target.compute_units, _listed(_KEYS_GRADIENT, scores)
    choices = []
    for tiles in listed if scores.is_plain else [_within(listed[0], 32, 64)]:
        programs = max(size.batch * size.heads // group * cdiv(size.keys, tiles.n), 1)
        splits = min(2 * units // programs, group * size.queries // (16 * tiles.m))
        choices.append(replace(tiles, splits=max(splits, 1)))
    return choices


def bias_gradient_tiles(scores: Scores) -> Tiles:
    return replace(_within(_listed(_QUERIES_GRADIENT, scores)[0], 64, 32), stages=1, variant="")


def together(scores: Scores, owners: int, blocks: int, rows: float) -> int:
    """How many owners go block by block, when each streams this many rows of two operands that no other does.

    Blocks differ in length under a mask on the right. The long ones must start early, so a group fills the card several
    times over, and beyond that it is as large as fits the cache.
    """
    size, target = scores.size, scores.planner.target
    if size.right is None:
        return 1
    cached = _CACHED_BYTES * 8 // max(int(rows * (size.depth + size.depth_v) * scores.dtype.bits), 1)
    wanted = max(cached, _ROUNDS * target.compute_units // max(blocks, 1)) // target.xcds
    return max(cdiv(owners, max(owners // max(wanted, 1), 1)), 1)


def safe_step(scores: Scores, step: int, rows: int, kept: Sequence[Rows]) -> int:
    """How many keys or queries a loop may take at a time, if it keeps this many rows of these operands.

    On Hopper a computed operand stays in registers. If the block of scores has its shape, ptxas 12.8 overwrites it.
    """
    if not scores.planner.target.miscompiles_mma_registers or rows < 64 or not any(each.is_computed for each in kept):
        return step
    widths = {sum(each.parts[-1]) for each in kept}
    return next(other for other in (step, max(step // 2, 32), 32, 64, 16) if other not in widths)


def copying(scores: Scores, tiles: Tiles, streamed: Iterable[Rows]) -> tuple[bool, bool]:
    """Whether the copy engine fetches the operands that a program keeps, and those that its loop goes through.

    It knows no sequence's length, so where there are lengths, the last block must be able to move back.
    """
    can = tiles.has("copy") and scores.planner.target.has_tma and all(rows.copyable for rows in streamed)
    return can and not scores.has_lengths, can and (not scores.has_lengths or scores.may_retreat)
