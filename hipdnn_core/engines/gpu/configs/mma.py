"""What the kernels on the matrix units share: operand types, tile shapes, and a cost model that ranks the tiles."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cache, lru_cache
from typing import ClassVar, NamedTuple

from ....graph.traced import traceable, untraced
from ....graph.types import DataType
from ....runtime.targets import Target
from ..ir.dtypes import FNUZ_FP8, OCP_FP8, holds
from ..ir.expressions import Expr
from ..ir.launch import Config
from ..ir.scalars import cdiv, power_of_two
from .tables import Table

_LARGEST_FLOAT64_TILE = 64 * 64
_FEWEST_STEPS_OF_A_SPLIT = 4
_MANY_WAVES = 6
"""Past this many, the last wave of tiles counts as half a wave, which keeps one kernel for all large sizes."""

_FEW_SPLITS = (2, 3, 4, 5, 6)
"""Tried besides the counts that fill the compute units once, to even out the last wave."""
_WORTH_A_TAIL = 1.04
"""A split tail costs two more kernels to compile, so it must gain this much."""
_SPLIT_PRODUCTS = 6

# The cost model's constants, in cycles of one compute unit, are fitted to an H100's times.
_WIDE_MULTIPLIES_PER_CYCLE = 96
_RESULTS_PER_CYCLE = 16
_TILE_CYCLES = 500
_LAUNCH_CYCLES = 5000
_PARTIALS_PER_CYCLE = 2
_RESIDENT_PROGRAMS = 4
_OVERLAP = 4
"""Two limits that act at once combine as the norm of this order."""


@dataclass(frozen=True)
class Arithmetic:
    """The types in which the matrix units get their operands and keep their accumulator."""

    a: DataType
    b: DataType
    accumulator: DataType
    precision: str = "ieee"
    """Also `tf32`; `split`, for float32 as products of bfloat16 parts; or `mx`, for operands with block scales."""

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
        exact = "ieee" if target.has_float32_mma else "split"
        return cls(DataType.FLOAT, DataType.FLOAT, DataType.FLOAT, "tf32" if tf32 else exact)

    @property
    def bytes(self) -> int:
        return cdiv(self.bits, 8)

    @property
    def bits(self) -> int:
        return max(self.a.bits, self.b.bits)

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

    @property
    def rows(self) -> int:
        """Of a tile."""
        return self.m


def tile_label(config: MmaConfig, arithmetic: Arithmetic) -> str:
    """For a kernel's name."""
    form = f"mxfp{arithmetic.bits}" if arithmetic.precision == "mx" else arithmetic.precision
    return f"{form}_" * (form != "ieee") + f"{config.rows}x{config.n}x{config.k}"


@dataclass(frozen=True)
class GemmProblem:
    batch: int
    m: int
    n: int
    k: int

    def tile_count(self, config: MmaConfig) -> int:
        return self.batch * cdiv(self.m, config.rows) * cdiv(self.n, config.n)

    def steps_per_split(self, config: MmaConfig) -> int:
        return cdiv(cdiv(self.k, config.k), config.splits)


class Splitting(Enum):
    """Which tiles a kernel can split along K."""

    NONE = auto()
    ALL = auto()
    TAIL = auto()
    """Those that are left after the last full wave."""


class Tile(NamedTuple):
    m: int
    n: int
    k_bytes: int
    warps: int
    stages: int
    speed: float = 1
    """Of its main loop, beside the best tile's, as far as the cost model does not see it."""
    stalls: float = 0
    """What a program that is alone on its compute unit waits for itself, as a share of its work."""


_WIDE_TILES = (
    Tile(128, 64, 64, 8, 2),
    Tile(64, 64, 64, 4, 2, speed=0.9),
    Tile(32, 32, 128, 4, 2, speed=0.7),
    Tile(16, 32, 128, 2, 2, speed=0.6),
)


@dataclass(frozen=True, kw_only=True)
class MmaTable(Table):
    tiles: Sequence[Tile]
    """For the arithmetic that `is_fast`, unless one of the next fields has tiles for it."""
    byte_tiles: Sequence[Tile] = ()
    mx_tiles: Sequence[Tile] = ()
    split_tiles: Sequence[Tile] = _WIDE_TILES
    computed_tiles: Sequence[Tile] = ()
    """For a GEMM whose main loop computes A."""
    tall_tiles: Sequence[Tile] = ()
    """For a GEMM with TMA, besides `tiles`. One side is one and a half times a power of two."""
    mfma_size: int = 0
    mma_rows: int = 0
    """If set, the fast matrix instruction has this many rows, and takes only A from registers."""
    multiplies: int
    """Of 16-bit operands, by one compute unit in a cycle."""
    load_cycles: int = 1000
    """The latency of a load while memory is busy."""
    cache_bytes: float = 48
    memory_bytes: float
    """What the L2 cache, and what device memory, gives each compute unit in a cycle."""

    def tiles_for(self, arithmetic: Arithmetic) -> Sequence[Tile]:
        if not arithmetic.is_fast:
            return self.split_tiles if arithmetic.precision == "split" else _WIDE_TILES
        special = self.mx_tiles if arithmetic.precision == "mx" else self.byte_tiles if arithmetic.bytes == 1 else ()
        return special or self.tiles


def ranked_tiles(
    problem: GemmProblem,
    arithmetic: Arithmetic,
    target: Target,
    largest: int = 2**15,
    splitting: Splitting = Splitting.ALL,
    tiles: Sequence[Tile] = (),
) -> list[MmaConfig]:
    """These tiles, or else the target's, of at most `largest` results and by their estimated time."""
    table = MmaTable.of(target)
    largest = largest if arithmetic.bytes < 8 else _LARGEST_FLOAT64_TILE
    allowed = tuple(tile for tile in tiles or table.tiles_for(arithmetic) if tile.m * tile.n <= largest)
    model = _cost_model(allowed, arithmetic, target, splitting)
    sizes = problem.batch, problem.m, problem.n, problem.k
    # Only the best tile decides a class of sizes. The others are right for any size, in any order.
    ranking = _ranking(model, *map(untraced, sizes))
    best = int(_best(model, 0, *sizes)), _best(model, 1, *sizes)
    return [model.config(allowed[place], problem.k, splits) for place, splits in (best, *ranking[1:])]


class CostModel:
    """Estimates a GEMM's cycles from the matrix units, the cache, the latency of loads and device memory."""

    def __init__(self, tiles: Sequence[Tile], arithmetic: Arithmetic, target: Target, splitting: Splitting) -> None:
        self.tiles = tiles
        self._splitting = splitting
        self._target = target
        self._table = MmaTable.of(target)
        self._bytes = arithmetic.bits / 8
        self._is_mx = arithmetic.precision == "mx"
        if arithmetic.is_fast:
            self._multiplies = self._table.multiplies * 2 / self._bytes
        elif arithmetic.precision == "split":
            self._multiplies = self._table.multiplies / _SPLIT_PRODUCTS / 2  # splitting takes as long again
        else:
            self._multiplies = _WIDE_MULTIPLIES_PER_CYCLE

    def config(self, tile: Tile, k: int, splits: int = 1) -> MmaConfig:
        shortest = 128 if self._is_mx else 32 if self._bytes == 1 else 16
        step = power_of_two(k, shortest, max(int(tile.k_bytes / self._bytes), shortest))
        mfma_size = 32 if self._is_mx and min(tile.m, tile.n) >= 128 else self._table.mfma_size
        return MmaConfig(tile.m, tile.n, step, splits, warps=tile.warps, stages=tile.stages, mfma_size=mfma_size)

    def best_split(self, problem: GemmProblem, tile: Tile) -> tuple[float, int]:
        """The cycles, and the count of splits."""
        config = self.config(tile, problem.k)
        tiles, units = problem.tile_count(config), self._target.compute_units
        shared = self._split_tiles(tiles)
        most = problem.k // (_FEWEST_STEPS_OF_A_SPLIT * config.k)
        counts = {*_FEW_SPLITS, units // shared, units * self._resident(config) // shared} if shared else set()
        return min((self.cycles(problem, tile, each), each) for each in {1, *(max(min(c, most), 1) for c in counts)})

    def cycles(self, problem: GemmProblem, tile: Tile, splits: int) -> float:
        config, units = self.config(tile, problem.k), self._target.compute_units
        tiles = problem.tile_count(config)
        shared = self._split_tiles(tiles) if splits > 1 else 0
        busy = self._launch_cycles(tile, config, tiles - shared, cdiv(problem.k, config.k))
        busy += self._launch_cycles(tile, config, shared * splits, cdiv(problem.k, config.k * splits))
        operand_bytes = problem.batch * (problem.m + problem.n) * problem.k * self._bytes
        cycles = _at_once(busy, operand_bytes / (self._table.memory_bytes * units))
        if shared:
            partials = splits * shared * min(config.m, problem.m) * config.n
            cycles += _LAUNCH_CYCLES + partials / (_PARTIALS_PER_CYCLE * units)
        if 0 < shared < tiles:
            cycles = (cycles + _LAUNCH_CYCLES) * _WORTH_A_TAIL
        return cycles

    def _split_tiles(self, tiles: int) -> int:
        units = self._target.compute_units
        if self._splitting is Splitting.TAIL and tiles <= _MANY_WAVES * units:
            return tiles % units
        return tiles if self._splitting is Splitting.ALL and tiles < 2 * units else 0

    def _launch_cycles(self, tile: Tile, config: MmaConfig, programs: int, steps: int) -> float:
        units, results = self._target.compute_units, config.m * config.n
        waves = programs / units + 0.5 if programs > _MANY_WAVES * units else cdiv(programs, units)
        work = max(results * config.k / self._multiplies, self._step_bytes(config) / self._table.cache_bytes)
        together = max(min(waves, self._resident(config)), 1)
        step = _at_once(work / tile.speed, self._table.load_cycles / max(config.stages - 1, 1) / together)
        step *= 1 + tile.stalls / together**2
        return waves * (steps * step + results / _RESULTS_PER_CYCLE + _TILE_CYCLES)

    def _step_bytes(self, config: MmaConfig) -> float:
        return (config.m + config.n) * config.k * self._bytes

    def _resident(self, config: MmaConfig) -> int:
        """The programs that fit one compute unit."""
        fitting = self._target.shared_memory // (self._step_bytes(config) * max(config.stages - 1, 1))
        return max(min(int(fitting), _RESIDENT_PROGRAMS, 2**15 // (config.m * config.n)), 1)


_cost_model = cache(CostModel)


def _at_once(first: float, second: float) -> float:
    return float((first**_OVERLAP + second**_OVERLAP) ** (1 / _OVERLAP))


@lru_cache(4096)
def _ranking(model: CostModel, *sizes: int) -> list[tuple[int, int]]:
    """The place of each tile in the model's list and its splits, best first."""
    estimates = [model.best_split(GemmProblem(*sizes), tile) for tile in model.tiles]
    places = sorted(range(len(estimates)), key=lambda place: estimates[place][0])
    return [(place, estimates[place][1]) for place in places]


@traceable
def _best(model: CostModel, item: int, *sizes: int) -> int:
    return _ranking(model, *sizes)[0][item]
