"""Configs of the grouped GEMMs of a mixture of experts."""

from dataclasses import asdict, dataclass, replace

from ....runtime.targets import Target
from ..ir.scalars import power_of_two
from .elementwise import TileConfig
from .mma import Arithmetic, GemmProblem, MmaConfig, ranked_tiles
from .tables import Table

_LARGEST_PROMOTED_TILE = 128 * 128
"""Promotion keeps two accumulators."""


@dataclass(frozen=True, kw_only=True)
class MoeTable(Table):
    largest_tile: int
    """In results."""


@dataclass(frozen=True)
class MoeConfig(MmaConfig):
    tunable = ("m", "n", "k", "warps", "stages")


def moe_configs(problem: GemmProblem, arithmetic: Arithmetic, promotes: bool, target: Target) -> list[MoeConfig]:
    """`problem` is that of a group of average size, with the groups as its batch."""
    largest = _LARGEST_PROMOTED_TILE if promotes else MoeTable.of(target).largest_tile
    configs = [MoeConfig(**asdict(tile)) for tile in ranked_tiles(problem, arithmetic, target, largest, False)]
    return [replace(each, warps=8) if promotes and each.m * each.n == largest else each for each in configs]


def zero_fill_config(columns: int) -> TileConfig:
    return _row_tile(8192, columns)


def combine_config(columns: int) -> TileConfig:
    return _row_tile(1024, columns)


def _row_tile(elements: int, columns: int) -> TileConfig:
    n = power_of_two(columns, 16, 256)
    return TileConfig(elements // n, n)
