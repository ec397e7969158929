"""What the kernels on the matrix units share: operand types, tile shapes, and a cost model that ranks the tiles."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple

from ....graph.types import DataType
from ....runtime.targets import Target
from ..ir.dtypes import FNUZ_FP8, OCP_FP8, holds
from ..ir.expressions import Expr
from ..ir.launch import Config
from ..ir.scalars import cdiv, power_of_two
from .tables import Table

_LARGEST_FLOAT64_TILE = 64 * 64
_FEWEST_STEPS_OF_A_SPLIT = 4
_MANY_WAVES = 3
"""Past this many, the last wave of tiles matters little, and ignoring it keeps one kernel for all large sizes."""

# The cost model's rates are an H100's, in cycles of one compute unit.
_MMA_BYTES_PER_CYCLE = 4096
_WIDE_MULTIPLIES_PER_CYCLE = 96
_CACHE_BYTES_PER_CYCLE = 48
_RESULTS_PER_CYCLE = 16
_TILE_CYCLES = 500
_LAUNCH_CYCLES = 4000
_PARTIALS_PER_CYCLE = 2


@dataclass(frozen=True)
class Arithmetic:
    """The types in which the matrix units get their operands and keep their accumulator."""

    a: DataType
    b: DataType
    accumulator: DataType
    precision: str = "ieee"

    @classmethod
    def of(cls, a: Expr, b: Expr, accumulator: DataType, target: Target, tf32: bool) -> "Arithmetic":
        """The fastest types that hold both operands exactly. Only plain loads stay in fp8."""
        a, b = a.narrowest, b.narrowest
        types = {a.dtype, b.dtype}
        if accumulator == DataType.INT32 and all(holds(DataType.INT8, dtype) for dtype in types):
            return cls(DataType.INT8, DataType.INT8, DataType.INT32)
        if accumulator != DataType.FLOAT:  # float64 also holds every sum of wider integers that fits 32 bits
            return cls(DataType.DOUBLE, DataType.DOUBLE, DataType.DOUBLE)
        has_units = (target.has_fp8 and types <= OCP_FP8) or (target.has_fnuz_fp8 and types <= FNUZ_FP8)
        if has_units and a.view and b.view and (len(types) == 1 or target.mixes_fp8_types):
            return cls(a.dtype, b.dtype, DataType.FLOAT)
        for shared in (DataType.HALF, DataType.BFLOAT16):
            if all(holds(shared, dtype) for dtype in types):
                return cls(shared, shared, DataType.FLOAT)
        return cls(DataType.FLOAT, DataType.FLOAT, DataType.FLOAT, "tf32" if tf32 else "ieee")

    @property
    def bytes(self) -> int:
        return self.a.bits // 8

    @property
    def is_fp8(self) -> bool:
        return self.a.bits == 8 and not self.a.is_integer

    def promotes(self, target: Target, compute_type: DataType = DataType.FLOAT) -> bool:
        """Whether each step's result is added in float32, because the target accumulates fp8 in fewer bits."""
        return self.is_fp8 and target.truncates_fp8_sums and compute_type != DataType.FAST_FLOAT_FOR_FP8

    @property
    def is_fast(self) -> bool:
        """False for the wide types, whose tiles must be small to stay in registers."""
        return self.bytes <= 2 or self.precision == "tf32"


@dataclass(frozen=True)
class MmaConfig(Config):
    """A program computes m rows by n columns, k at a step. With split-K, `splits` programs share such a tile."""

    tunable: ClassVar[tuple[str, ...]] = ("m", "n", "k", "warps", "stages", "splits", "variant")

    m: int
    n: int
    k: int
    splits: int = 1


@dataclass(frozen=True)
class GemmProblem:
    batch: int
    m: int
    n: int
    k: int

    def tile_count(self, config: MmaConfig) -> int:
        return self.batch * cdiv(self.m, config.m) * cdiv(self.n, config.n)

    def k_per_split(self, config: MmaConfig) -> int:
        return cdiv(cdiv(self.k, config.k), config.splits) * config.k


class Tile(NamedTuple):
    m: int
    n: int
    k_bytes: int
    warps: int
    stages: int


_WIDE_TILES = (Tile(128, 64, 64, 8, 2), Tile(64, 64, 64, 4, 2), Tile(32, 32, 128, 4, 2), Tile(16, 32, 128, 2, 2))


@dataclass(frozen=True, kw_only=True)
class MmaTable(Table):
    tiles: Sequence[Tile]
    """For the arithmetic that `is_fast`."""
    mfma_size: int = 0


def ranked_tiles(
    problem: GemmProblem, arithmetic: Arithmetic, target: Target, largest: int = 2**15, may_split: bool = True
) -> list[MmaConfig]:
    """Tiles of at most `largest` results, by their estimated time."""
    table = MmaTable.of(target)
    largest = largest if arithmetic.bytes < 8 else _LARGEST_FLOAT64_TILE
    shortest_k = 32 if arithmetic.bytes == 1 else 16

    def cycles(config: MmaConfig) -> float:
        return _estimated_cycles(problem, config, arithmetic, target)

    configs = []
    for tile in table.tiles if arithmetic.is_fast else _WIDE_TILES:
        if tile.m * tile.n > largest:
            continue
        k = power_of_two(problem.k, shortest_k, max(tile.k_bytes // arithmetic.bytes, 16))
        config = MmaConfig(tile.m, tile.n, k, warps=tile.warps, stages=tile.stages, mfma_size=table.mfma_size)
        idle_share = target.compute_units // max(problem.tile_count(config), 1)
        splits = min(idle_share, problem.k // (_FEWEST_STEPS_OF_A_SPLIT * k))
        if may_split and splits > 1:
            config = min(config, replace(config, splits=splits), key=cycles)
        configs.append(config)
    return sorted(configs, key=cycles)


def _estimated_cycles(problem: GemmProblem, config: MmaConfig, arithmetic: Arithmetic, target: Target) -> float:
    """Each step along K is bound by the matrix units or by the cache."""
    results = config.m * config.n
    multiplies_per_cycle = _MMA_BYTES_PER_CYCLE / arithmetic.bytes if arithmetic.is_fast else _WIDE_MULTIPLIES_PER_CYCLE
    per_k = max(results / multiplies_per_cycle, (config.m + config.n) * arithmetic.bytes / _CACHE_BYTES_PER_CYCLE)
    per_tile = problem.k_per_split(config) * per_k + results / _RESULTS_PER_CYCLE + _TILE_CYCLES
    programs, units = problem.tile_count(config) * config.splits, target.compute_units
    cycles = per_tile * (programs / units if programs > _MANY_WAVES * units else cdiv(programs, units))
    if config.splits > 1:
        partials = config.splits * problem.batch * problem.m * problem.n
        cycles += _LAUNCH_CYCLES + partials / (_PARTIALS_PER_CYCLE * units)
    return cycles
