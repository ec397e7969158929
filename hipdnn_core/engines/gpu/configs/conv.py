"""Configs of the convolutions on the matrix units: the implicit GEMM of fprop and dgrad, and wgrad.

A table lists tiles with their costs. From those, each tile's time is estimated for the problem, with its best split-K.
Small problems, which are bound by latency, take tiles with long steps instead, which are mostly GEMM's.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Generic, NamedTuple, TypeVar

from ....graph.traced import smaller, traceable
from ....runtime.targets import Target
from ..ir.scalars import cdiv, power_of_two
from ..ir.windows import Box, Window
from .conv_boxes import box_of
from .mma import Arithmetic, GemmProblem, MmaConfig, ranked_tiles
from .settings import flag
from .tables import Table

NARROWEST_LOAD = 8
"""In bytes, of the loads that count as wide."""
_LINE = 128
"""The bytes of a cache line."""
_LARGEST_PLAIN_TILE = 128 * 128
"""In results, for what no table was made for. Addresses and masks need registers too."""
_LARGEST_RAGGED_TILE = 128 * 256
"""Where one step along K has several taps, which takes more registers."""
_NARROW_TILE = 64
"""Loading pixels bounds such a tile, and was measured to be fastest in boxes of one pixel in many images."""
_MOST_ACCUMULATORS = 128
"""For each thread, where a kernel keeps two sets."""
_SMALL_PROBLEM = 2**22
"""In multiplications for each compute unit."""
_FEWEST_STEPS_PER_SPLIT = 4
_MOST_SPLIT_WAVES = 4
_UNEVEN_SLOWDOWN = 1.03
"""Short splits never fill the idle time exactly."""
_HIDDEN_FILL = 0.09
"""The share of a step's loads that may be padding at no cost."""
_MOST_LONE_STEPS = 18
"""Beyond it, a small problem gains more by split-K than its second launch costs."""
_STEPS_OF_ENDS = 4
"""About what a program's prologue and epilogue take."""
_HUGE_BATCH = 3 * 2**24
_WORTH_A_COMPILE = 1.05
"""The tile that is best for a huge batch stays unless it is this much slower, so that batch sizes share kernels."""
_MANY_WAVES = 8
"""Past this many, the last wave of tiles matters little, and ignoring it keeps one kernel for all large sizes."""


@dataclass(frozen=True)
class _Config(MmaConfig):
    tma: bool = flag(alias="copy")
    """TMA fetches a box of pixels for each tap."""
    swap: bool = flag()
    """The GEMM is transposed."""


@dataclass(frozen=True)
class ConvConfig(_Config):
    """m pixels by n channels."""

    tma_store: bool = flag(alias="store")
    one_tile: bool = flag()
    """With TMA, a program takes one tile, and relies on others of its compute unit to cover its ends."""


@dataclass(frozen=True)
class WgradConfig(_Config):
    """m filters by n taps and channels, summed over k pixels at a time."""

    tap_row: bool = flag(alias="row")
    """`blocks` is the length of a row of taps."""
    blocks: int = flag(1)
    """With TMA, a program takes this many blocks of n channels of one tap, which share each box of dY."""
    short_last: bool = flag()
    """The last split is shorter, and its programs take turns on the compute units that the others leave idle."""

    def blocks_per_tile(self, window: Window) -> int:
        return window.axes[-1].taps if self.tap_row else self.blocks


C = TypeVar("C", bound=_Config)


class Costed(NamedTuple, Generic[C]):
    """A config for 16-bit operands, and the cycles of a busy compute unit that one of its programs takes."""

    config: C
    step: int
    """For each step along K."""
    ends: int
    """For its prologue and its epilogue."""
    resident: int = 1
    """The programs that share a compute unit."""


class Rates(NamedTuple):
    """What the estimate takes from the whole chip. The defaults are an H100's."""

    split_cycles: int = 4000
    """What split-K's second launch adds, apart from its traffic."""
    partials_per_cycle: float = 2.2
    """Written and read again, for each compute unit."""
    cached_partials: int = 4_500_000
    """Those beyond so many go to device memory, and cost four times as much."""
    pipeline_fill: int = 5000
    """What a tile costs more in a program that was meant to be persistent and cannot be."""
    lone_slowdown: float = 1.3
    """Of a program that was meant to share its compute unit."""
    straddling_slowdown: float = 1.3
    """Of TMA's steps, where a pixel's channels do not start on a cache line."""


@dataclass(frozen=True, kw_only=True)
class ConvTable(Table):
    fprop: Sequence[Costed[ConvConfig]] = ()
    """For dgrad too."""
    small_fprop: Sequence[ConvConfig] = ()
    """For 16-bit problems that latency bounds. The first is taken whose tiles make one wave."""
    wgrad: Sequence[Costed[WgradConfig]] = ()
    rates: Rates = Rates()  # noqa: RUF009 (it is immutable)


class ConvProblem(NamedTuple):
    window: Window
    arithmetic: Arithmetic
    loads_wide: bool
    fits_tma: bool
    folds_strides: bool
    """Whether the source has a TMA view in which a box can span a stride."""


class _Work(NamedTuple):
    """What a config makes of a problem."""

    tiles: int
    steps: int
    """Of one tile."""
    slowdown: float = 1.0


def conv_box(problem: ConvProblem, config: ConvConfig) -> Box:
    window = problem.window
    if config.n <= _NARROW_TILE and not config.swap and window.taps > 1 and window.batch % config.m == 0:
        return Box(images=config.m)
    # Past a pixel's channels, a folded view has the next pixel's and not zeros.
    spans_strides = problem.folds_strides and window.c_in % config.k == 0
    return box_of(window, config.m, spans_strides)


def wgrad_box(problem: ConvProblem, config: WgradConfig) -> Box:
    return box_of(problem.window, config.k, problem.folds_strides)


def conv_work(problem: ConvProblem, config: ConvConfig) -> tuple[int, int]:
    """The tiles, and the steps of the longest."""
    window = problem.window
    columns = window.groups * window.phases * cdiv(window.c_out, config.n)
    if not config.tma:
        return columns * cdiv(window.places, config.m), cdiv(window.longest_sum, config.k)
    boxes = window.box_count(conv_box(problem, config))
    return columns * boxes, window.longest_sum // window.c_in * cdiv(window.c_in, config.k)


def can_persist(window: Window, config: ConvConfig) -> bool:
    """Whether a program can take many tiles with its loads running ahead, for which all need the same steps."""
    return config.tma and not config.one_tile and window.merged == 1 and window.has_equal_phases


def wgrad_work(problem: ConvProblem, config: WgradConfig) -> tuple[int, int]:
    """The tiles, and the steps of each."""
    window = problem.window
    rows = window.groups * cdiv(window.c_out, config.m)
    if not config.tma:
        return rows * cdiv(window.taps * window.c_in, config.n), cdiv(window.places, config.k)
    columns = cdiv(window.taps * cdiv(window.c_in, config.n), config.blocks_per_tile(window))
    return rows * columns, window.box_count(wgrad_box(problem, config))


def wgrad_steps_per_split(config: WgradConfig, tiles: int, steps: int, target: Target) -> int:
    """Of all splits but the last, which takes the rest."""
    full_splits = config.splits - 1
    idle = target.compute_units - full_splits * tiles
    if not config.short_last or not full_splits or idle <= 0:
        return cdiv(steps, config.splits)
    turns = cdiv(tiles, idle)
    return cdiv(turns * (steps + _STEPS_OF_ENDS) - _STEPS_OF_ENDS, full_splits * turns + 1)


def implicit_gemm_configs(problem: ConvProblem, target: Target) -> list[ConvConfig]:
    window = problem.window
    gemm = GemmProblem(window.groups * window.phases, window.places, window.c_out, window.longest_sum)
    configs = _ranked(ConvConfig, gemm, _conv_estimates, problem, target)
    return _in_one_wave(problem, target)[:1] + configs if _is_small(gemm, target) else configs


def wgrad_configs(problem: ConvProblem, target: Target) -> list[WgradConfig]:
    window = problem.window
    gemm = GemmProblem(window.groups, window.c_out, window.taps * window.c_in, window.places)
    return _ranked(WgradConfig, gemm, _wgrad_estimates, problem, target)


Estimator = Callable[[ConvProblem, Target], Iterator[tuple[float, C]]]


def _ranked(kind: type[C], gemm: GemmProblem, estimator: Estimator[C], problem: ConvProblem, target: Target) -> list[C]:
    """Only the best is moved to the front, so that sizes which agree on it share a plan."""
    plain = [kind(**vars(tile)) for tile in ranked_tiles(gemm, problem.arithmetic, target, _LARGEST_PLAIN_TILE)]
    estimates = list(estimator(problem, target))
    cycles, configs = [each for each, _ in estimates], [config for _, config in estimates]
    if not configs or _is_small(gemm, target):
        return plain + configs
    huge = problem._replace(window=replace(problem.window, batch=_HUGE_BATCH))
    usual = _place_of_least([each for each, _ in estimator(huge, target)])
    cycles[usual] /= _WORTH_A_COMPILE
    return [configs.pop(_place_of_least(cycles)), *configs, *plain]


def _is_small(gemm: GemmProblem, target: Target) -> bool:
    return gemm.batch * gemm.m * gemm.n * gemm.k < _SMALL_PROBLEM * target.compute_units


def _in_one_wave(problem: ConvProblem, target: Target) -> list[ConvConfig]:
    window, configs = problem.window, ConvTable.of(target).small_fprop
    if not problem.fits_tma or problem.arithmetic.bytes != 2:
        return []
    whole = (each for each in configs if window.c_in % each.k == 0 and window.longest_sum <= _MOST_LONE_STEPS * each.k)
    return [each for each in whole if conv_work(problem, each)[0] <= target.compute_units]


def _place_of_least(values: Sequence[float]) -> int:
    least = smaller(*values, values[0])
    return next(at for at, value in enumerate(values) if value == least)


def _usable(rows: Sequence[Costed[C]], problem: ConvProblem, target: Target, sets: int) -> Iterator[Costed[C]]:
    """With K for the problem's type. A thread keeps that many `sets` of accumulators."""
    arithmetic = problem.arithmetic
    for row in rows if arithmetic.is_fast else ():
        config = replace(row.config, k=max(2 * row.config.k // arithmetic.bytes, 16))
        results = config.m * config.n
        fits = sets == 1 or sets * results <= _MOST_ACCUMULATORS * config.warps * target.wave_size
        if not problem.loads_wide:  # each element has an address and a mask of its own
            fits &= results <= _LARGEST_PLAIN_TILE // 2
            config = replace(config, k=max(config.k // 2, 16), stages=2)
        if fits and (problem.fits_tma or not config.tma):
            yield row._replace(config=config)


def _conv_estimates(problem: ConvProblem, target: Target) -> Iterator[tuple[float, ConvConfig]]:
    window, arithmetic, table = problem.window, problem.arithmetic, ConvTable.of(target)
    sets = 1 + arithmetic.promotes(target) + (window.merged > 1)
    for row in _usable(table.fprop, problem, target, sets):
        config = row.config
        needs_whole_steps = window.groups > 1 if config.tma else config.m * config.n > _LARGEST_RAGGED_TILE
        if needs_whole_steps and window.c_in % config.k:
            continue
        if not config.tma:  # a short K leaves shared memory to more programs
            k = power_of_two(window.longest_sum, min(32, config.k), config.k)
            config = replace(config, k=k, stages=min(config.stages, cdiv(window.longest_sum, k) + 1))
        tiles, steps = conv_work(problem, config)
        share = window.taps * window.c_in / (window.longest_sum * window.phases)  # some phases have fewer taps
        slowdown = _tma_slowdown(problem, conv_box(problem, config), [window.c_in], table.rates) if config.tma else 1
        work = _Work(tiles, steps, share * slowdown)
        ends = row.ends
        if config.tma and row.resident == 1 and not can_persist(window, config):
            ends += table.rates.pipeline_fill
        results = window.pixels * window.groups * window.c_out
        yield _estimate(row._replace(config=config, ends=ends), work, results, target)


def _wgrad_estimates(problem: ConvProblem, target: Target) -> Iterator[tuple[float, WgradConfig]]:
    window, arithmetic, table = problem.window, problem.arithmetic, ConvTable.of(target)
    is_transposed_freely = arithmetic.bytes == 2  # K is contiguous in neither operand
    for row in _usable(table.wgrad, problem, target, 1 + arithmetic.promotes(target)):
        config = row.config
        if not is_transposed_freely and (config.tma or config.m * config.n > _LARGEST_PLAIN_TILE):
            continue
        if config.blocks > window.taps * cdiv(window.c_in, config.n):
            continue
        work = _Work(*wgrad_work(problem, config), _wgrad_slowdown(problem, config, table.rates) if config.tma else 1)
        results = window.groups * window.c_out * window.taps * window.c_in // window.merged
        estimates = [_estimate(row, work, results, target), *_with_short_last(row, work, results, target)]
        yield min(estimates, key=lambda estimate: estimate[0])


def _with_short_last(
    row: Costed[WgradConfig], work: _Work, results: int, target: Target
) -> Iterator[tuple[float, WgradConfig]]:
    """That needs each idle compute unit to take the next program, where a chiplet would take only its own."""
    units = target.compute_units
    if row.resident == 1 and target.xcds == 1 and 0 < units % work.tiles < units:
        config = replace(row.config, splits=units // work.tiles + 1, short_last=True)
        steps = wgrad_steps_per_split(config, work.tiles, work.steps, target)
        if steps > 2 * _STEPS_OF_ENDS:
            costs = _Costs(row.ends, row.resident, units, ConvTable.of(target).rates)
            cycles = _cycles(costs, row.step * work.slowdown, 1, steps * config.splits, results, config.splits)
            yield cycles * _UNEVEN_SLOWDOWN, config


def _wgrad_slowdown(problem: ConvProblem, config: WgradConfig, rates: Rates) -> float:
    """A large tile's MMAs hide loads that straddle cache lines, but not much padding, which TMA is slow to fill."""
    window, columns = problem.window, config.n * config.blocks
    channels = (window.c_in, window.c_out) if config.m * columns <= _LARGEST_PLAIN_TILE else ()
    inside = math.prod(1 - axis.padding / (axis.sources + axis.padding) for axis in window.axes if axis.padding > 0)
    filled = (1 - inside) * columns / (config.m + columns)
    return _tma_slowdown(problem, wgrad_box(problem, config), channels, rates) * max(1 + filled - _HIDDEN_FILL, 1)


def _tma_slowdown(problem: ConvProblem, box: Box, channels: Sequence[int], rates: Rates) -> float:
    """Boxes that hang over the image's edge were measured to cost their empty part twice."""
    window, pixel_bytes = problem.window, [count * problem.arithmetic.bytes for count in channels]
    straddles = any(each > _LINE and each % _LINE for each in pixel_bytes)
    overhang = window.box_count(box) * math.prod(box) / window.places
    return overhang * (rates.straddling_slowdown if straddles else 1)


def _estimate(row: Costed[C], work: _Work, results: int, target: Target) -> tuple[float, C]:
    """The cycles with the best split-K, and the config with it."""
    units, rates = target.compute_units, ConvTable.of(target).rates
    costs = _Costs(row.ends, row.resident, units, rates)
    sizes = row.step * work.slowdown, work.tiles, work.steps, results
    splits = _best_splits(costs, *sizes)
    return _cycles(costs, *sizes, splits), replace(row.config, splits=splits)


class _Costs(NamedTuple):
    ends: int
    resident: int
    units: int
    rates: Rates


@traceable
def _best_splits(costs: _Costs, step: float, tiles: int, steps: int, results: int) -> int:
    """The candidates are those that just fill some waves of programs."""
    most = steps // _FEWEST_STEPS_PER_SPLIT
    filling = (waves * costs.units // tiles for waves in range(1, _MOST_SPLIT_WAVES * costs.resident + 1))
    candidates = sorted({1, *(max(min(splits, most), 1) for splits in filling)})
    return min(candidates, key=lambda splits: _cycles(costs, step, tiles, steps, results, splits))


@traceable
def _cycles(costs: _Costs, step: float, tiles: int, steps: int, results: int, splits: int) -> float:
    """Those of the busiest compute unit, and of split-K's second launch."""
    programs, rates = tiles * splits, costs.rates
    waves: float = cdiv(programs, costs.units)
    if waves > _MANY_WAVES:
        waves = programs / costs.units + 0.5
    elif costs.resident > 1 and waves % costs.resident == 1:
        waves += rates.lone_slowdown - 1
    cycles = waves * (cdiv(steps, splits) * step + costs.ends)
    if splits > 1:
        partials = splits * results + 3 * max(splits * results - rates.cached_partials, 0)
        cycles += rates.split_cycles + partials / (rates.partials_per_cycle * costs.units)
    return cycles
