"""Configs of the grouped GEMMs of a mixture of experts."""

from dataclasses import dataclass, replace

from ....runtime.targets import Target
from ..ir.scalars import cdiv, power_of_two
from .elementwise import TileConfig
from .gemm import GemmTraits, largest_tile
from .mma import GemmProblem, MmaConfig, Splitting, ranked_tiles
from .tables import Table


@dataclass(frozen=True, kw_only=True)
class MoeTable(Table):
    largest_tile: int
    """In results."""


@dataclass(frozen=True)
class MoeConfig(MmaConfig):
    tunable = ("m", "n", "k", "warps", "stages")


def moe_configs(problem: GemmProblem, traits: GemmTraits, target: Target) -> list[MoeConfig]:
    """`problem` is that of a group of average size, with the groups as its batch."""
    largest = min(largest_tile(problem, traits), MoeTable.of(target).largest_tile)
    configs = [
        MoeConfig(**vars(tile)) for tile in ranked_tiles(problem, traits.arithmetic, target, largest, Splitting.NONE)
    ]
    return [replace(each, warps=8) if traits.promotes and each.m * each.n == largest else each for each in configs]


def planned_rows(rows: int, groups: int) -> int:
    """A little over the average, since a tile that only just holds that would be too small for half of the groups."""
    return cdiv(9 * rows, 8 * groups)


def zero_fill_config(columns: int) -> TileConfig:
    return _row_tile(8192, columns)


def combine_config(columns: int) -> TileConfig:
    return _row_tile(1024, columns)


def _row_tile(elements: int, columns: int) -> TileConfig:
    n = power_of_two(columns, 16, 256)
    return TileConfig(elements // n, n)
