"""Configs of norms and reductions, whose tensor is a matrix with a row for each result."""

from dataclasses import dataclass, replace

from ....runtime.targets import Target
from ..ir.launch import Config
from ..ir.scalars import cdiv, power_of_two
from .elementwise import MOST_PADDING, TileConfig
from .settings import flag
from .tables import Table

_MOST_PIECES = 8
_BUSY_ELEMENTS = 8192
"""The elements in flight that keep a compute unit busy."""
_FEW_PARTIALS = 4096
_WORTH_SPLITTING = 2**16
"""In elements for one program. Below it, two more launches cost more than they save."""
_THREAD_REGISTERS = 32
"""What a thread of a persistent reduction spends on its elements."""
_USUAL_THREADS = 512
_MOST_THREADS = 1024
_LOOPED_THREADS = 256


@dataclass(frozen=True, kw_only=True)
class ReductionTable(Table):
    row_registers: int
    """How many a program may fill with its rows."""
    resident_threads: int
    """Of the programs that share a compute unit in a grid-stride loop."""
    fewest_threads: int = 0
    """Of a persistent reduction; 0 lets a short row have one warp."""
    has_async_copies: bool = False
    """Whether a loop's loads are best pipelined through shared memory."""
    has_large_programs: bool = False
    """Whether programs of up to 1024 threads pay."""


@dataclass(frozen=True)
class ReductionConfig(Config):
    """A tile is m rows by k pieces of n columns, and a piece gives each thread about one 16-byte access."""

    tunable = ("warps", "stages", "splits")

    m: int
    n: int
    k: int = 0
    splits: int = 1
    """The programs that share a row or, in a grid-stride loop, a compute unit."""
    persistent: bool = flag(alias="held")
    """Whole rows stay in registers, in as many pieces as that takes."""
    grid_stride: bool = flag(alias="loop")
    """A few programs loop over all the tiles, and so leave few partial column sums."""
    prefetch: bool = flag(alias="ahead")
    """Such a loop loads its next tile into registers early."""
    late_loads: bool = flag(alias="late")
    """What only the stores need is loaded after the reduction, to save registers."""


@dataclass(frozen=True)
class ReductionProblem:
    rows: int
    columns: int
    along: bool
    """Whether neighbours in memory are in one row."""
    inner: int
    """The count of columns if `along`, else of rows, for a batch of 1."""
    spans_batch: bool
    """Whether the columns have the batch in them."""
    vector: int
    """The elements in 16 bytes of the data."""
    registers: int
    """About how many each element of a persistent row takes."""
    sources: int = 1
    """The tensors that are read element by element, fused ones included."""

    @property
    def fewest_rows(self) -> int:
        """Of a tile. Where rows are neighbours in memory, they fill half a cache line."""
        return 1 if self.along else power_of_two(self.rows, high=4 * self.vector)

    def elements(self, config: ReductionConfig) -> int:
        """Of a persistent tile."""
        return config.m * power_of_two(self.columns)


def fits_registers(problem: ReductionProblem, target: Target) -> bool:
    return problem.columns * problem.fewest_rows * problem.registers <= ReductionTable.of(target).row_registers


def persistent_configs(problem: ReductionProblem, target: Target, sums_columns: bool) -> list[ReductionConfig]:
    per_thread = _THREAD_REGISTERS // power_of_two(problem.registers)
    if not sums_columns:
        rule = _tile_per_program
    elif _can_pipeline(problem, target):
        rule = _pipelined_loop
        per_thread *= 4 if problem.sources <= 2 else 2
    else:
        rule = _plain_loop
    return list(dict.fromkeys(rule(problem, target, max(each, 4)) for each in (per_thread, per_thread // 2)))


def looped_configs(problem: ReductionProblem, target: Target) -> list[ReductionConfig]:
    config = block_config(problem, target)
    can_pipeline = _can_pipeline(problem, target)
    programs = target.compute_units * (2 if can_pipeline and not problem.along else 4)
    row_tiles = max(cdiv(problem.rows, config.m), 1)
    splits = min(programs // row_tiles, cdiv(problem.columns, config.k * config.n))
    if splits > 1 and config.m * problem.columns >= _WORTH_SPLITTING:
        config = replace(config, stages=3 if can_pipeline else 1)
        return [replace(config, splits=splits), replace(config, splits=2 * splits)]
    if problem.along and problem.inner >= 16 * config.n and ReductionTable.of(target).has_large_programs:
        # With fewer and larger programs, more of a row is still in the cache when it is read again.
        return [_widened(config, 4 if _is_light(problem, target) else 2), config]
    return [config]


def block_config(problem: ReductionProblem, target: Target) -> ReductionConfig:
    """One turn of a looped reduction."""
    # Between the images of a batch an address takes a division, and odd ones need one for each element.
    is_odd = problem.along and problem.spans_batch and problem.inner % 2
    piece = _LOOPED_THREADS * (2 if is_odd else problem.vector)
    if problem.along:
        m = piece // power_of_two(problem.inner * (8 if problem.spans_batch else 1), high=piece)
    elif problem.inner >= 2 * piece * target.compute_units:
        m = piece
    else:
        m = power_of_two(problem.rows, high=32 * problem.vector)
        while m > 4 * problem.vector and cdiv(problem.rows, m) * m > MOST_PADDING * problem.rows:
            m //= 2
    pieces = 4 if max(problem.registers, problem.sources) <= 2 else 2
    return ReductionConfig(m, piece // m, pieces, warps=_LOOPED_THREADS // target.wave_size)


def partials_config(rows: int, target: Target) -> ReductionConfig:
    """For partial results, which are few and in the cache: many small programs with little code."""
    m = power_of_two(rows // target.compute_units, 4, 32)
    return ReductionConfig(m, 4 * _LOOPED_THREADS // m, 2 if m == 4 else 4, warps=_LOOPED_THREADS // target.wave_size)


def finishing_configs(problem: ReductionProblem, target: Target) -> list[ReductionConfig]:
    """For the totals of another kernel's tiles."""
    if problem.along or problem.columns > _FEW_PARTIALS:
        return looped_configs(problem, target)[:1]
    return [partials_config(problem.rows, target)]


def fold_config(inner: int, along: bool, streams: int, target: Target) -> TileConfig:
    """For a reduction with its own combining function. `inner` and `along` are as in a `ReductionProblem`."""
    elements = _LOOPED_THREADS * (4 if streams <= 2 else 1)
    side = power_of_two(inner, high=elements if along else 64)
    m = max(elements // side if along else side, elements // _LOOPED_THREADS)  # wider tiles are slow to compile
    return TileConfig(m, elements // m, warps=_LOOPED_THREADS // target.wave_size)


def fold_splits(rows: int, columns: int, groups: int, config: TileConfig, target: Target) -> int:
    """Enough to fill the card, while each program has a few turns of its loop."""
    programs = max(groups * cdiv(rows, config.m), 1)
    return max(min(8 * target.compute_units // programs, columns // (groups * 4 * config.n)), 1)


def _is_light(problem: ReductionProblem, target: Target) -> bool:
    """Whether a program may have 1024 threads, which leaves each 64 registers."""
    return ReductionTable.of(target).has_large_programs and problem.registers == 1 and problem.sources <= 1


def _can_pipeline(problem: ReductionProblem, target: Target) -> bool:
    """An asynchronous copy takes at least 4 aligned bytes."""
    return ReductionTable.of(target).has_async_copies and problem.inner * 4 % problem.vector == 0


def _widened(config: ReductionConfig, factor: int) -> ReductionConfig:
    return replace(config, n=factor * config.n, warps=factor * config.warps)


def _tile_per_program(problem: ReductionProblem, target: Target, per_thread: int) -> ReductionConfig:
    is_long = _is_light(problem, target) and problem.columns > 3 * _BUSY_ELEMENTS
    config = _persistent(problem, target, per_thread, _MOST_THREADS if is_long else _USUAL_THREADS)
    return replace(config, late_loads=problem.elements(config) * problem.registers >= _BUSY_ELEMENTS)


def _plain_loop(problem: ReductionProblem, target: Target, per_thread: int) -> ReductionConfig:
    config = _persistent(problem, target, per_thread, _USUAL_THREADS)
    threads = config.warps * target.wave_size
    splits = max(ReductionTable.of(target).resident_threads // threads, 1)
    return replace(config, splits=splits, grid_stride=True, prefetch=problem.elements(config) <= threads * per_thread)


def _pipelined_loop(problem: ReductionProblem, target: Target, per_thread: int) -> ReductionConfig:
    """Few programs leave few partial sums, so each needs a tile or two on its way while it works."""
    has_one_sum = problem.registers < 4
    most_threads = _USUAL_THREADS if has_one_sum or per_thread < _THREAD_REGISTERS else _USUAL_THREADS // 2
    config = _persistent(problem, target, per_thread, most_threads)
    if config.m == 1 and _BUSY_ELEMENTS // 4 <= problem.elements(config) < _BUSY_ELEMENTS:
        config = replace(_widened(config, 2), m=2)
    config = replace(config, splits=max(_BUSY_ELEMENTS // problem.elements(config), 1), grid_stride=True)
    fullness = config.splits * config.m * problem.columns / _BUSY_ELEMENTS
    is_one_full_tile = config.splits == 1 and 0.9 < fullness <= 1
    if is_one_full_tile and has_one_sum and per_thread == _THREAD_REGISTERS and problem.vector == 8:
        # Twice the threads then have registers for the next tile, which saves its way through shared memory.
        return replace(_widened(config, 2), prefetch=True)
    return replace(config, stages=3 if fullness >= 0.7 else 4)


def _persistent(problem: ReductionProblem, target: Target, per_thread: int, most_threads: int) -> ReductionConfig:
    width = power_of_two(problem.columns)
    wanted = width * problem.fewest_rows // per_thread
    # A row that fills a warp gets a program to itself, so that no other row waits at its barriers.
    fewest = ReductionTable.of(target).fewest_threads or target.wave_size * (1 if wanted >= target.wave_size else 4)
    threads = power_of_two(wanted, fewest, most_threads)
    m = max(threads * per_thread // width, problem.fewest_rows)
    narrowest = 16 * problem.vector if problem.along else 1
    n = min(width, max(threads * problem.vector // m, narrowest, width // _MOST_PIECES))
    return ReductionConfig(m, n, warps=max(threads // target.wave_size, 1), persistent=True)
