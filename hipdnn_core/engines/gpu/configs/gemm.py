"""GEMM's configs."""

from dataclasses import dataclass, replace

from ....runtime.targets import Target
from .mma import Arithmetic, GemmProblem, MmaConfig, MmaTable, ranked_tiles
from .settings import flag

_SMALL_TILE = 128 * 128
_LARGE_TILE = 128 * 256
_LARGEST_TILE = 256 * 256
_STEP_BYTES = 128
"""K of the largest tiles."""
_SHORT_K_BYTES = 512
"""With a K of up to this many bytes, the stores take the time."""
_EPILOGUE_BYTES = 32 * 1024
"""The shared memory through which a persistent kernel's stores pass, beside the pipeline's stages."""
_BARRIER_BYTES = 1024
_MOST_STAGES = 8


@dataclass(frozen=True)
class GemmConfig(MmaConfig):
    tma: bool = flag(alias="copy")
    """The persistent kernel, whose operands come by TMA."""
    flatten: bool = flag(alias="flat")
    """Its loops over tiles and over K are pipelined as one, so a tile's first loads overlap the last epilogue."""
    pairs: bool = flag()
    """Two of its programs share each compute unit, so that one's epilogue runs beside the other's main loop."""
    subtile: int = flag(0)
    """The epilogue takes this many columns at a time, which saves shared memory and registers."""
    swap_ab: bool = flag()
    """The GEMM is transposed: m counts the columns of B, and n the rows of A."""


@dataclass(frozen=True)
class GemmTraits:
    """What a config depends on besides the sizes."""

    arithmetic: Arithmetic
    promotes: bool
    computes_a: bool
    computes_b: bool
    """Whether the main loop converts or computes the operand."""
    is_dual: bool = False
    """Whether one A is multiplied by two Bs."""
    fits_tma: bool = False
    stored_bytes: int = 2
    """Of the widest type that the epilogue stores."""


def gemm_configs(problem: GemmProblem, traits: GemmTraits, target: Target) -> list[GemmConfig]:
    table, arithmetic = MmaTable.of(target), traits.arithmetic
    swaps = _swaps(problem, traits, table)
    if swaps:
        problem = replace(problem, m=problem.n, n=problem.m)
    is_computed = traits.computes_b if swaps else traits.computes_a
    tiles = table.computed_tiles if is_computed and arithmetic.is_fast else ()
    b_count = 1 + traits.is_dual
    side_by_side = replace(problem, n=problem.n * b_count)
    configs = []
    for tile in ranked_tiles(
        side_by_side, arithmetic, target, largest_tile(problem, traits), not traits.is_dual, tiles
    ):
        config = replace(GemmConfig(**vars(tile)), n=max(tile.n // b_count, 16), swap_ab=swaps)
        has_units = arithmetic.is_fast or arithmetic.precision == "split"
        if target.has_tma and traits.fits_tma and has_units and config.m >= table.mma_rows:
            config = _with_tma(config, problem, traits, target)
        elif config.m * config.n == _LARGEST_TILE:  # the accumulator leaves too few registers for a whole epilogue
            config = replace(config, subtile=config.n // 2)
        configs.append(config)
    return configs


def _swaps(problem: GemmProblem, traits: GemmTraits, table: MmaTable) -> bool:
    if not table.mma_rows or traits.is_dual or not traits.arithmetic.is_fast or traits.computes_a:
        return False
    return problem.n >= table.mma_rows and (traits.computes_b or problem.m <= table.mma_rows // 2)


def largest_tile(problem: GemmProblem, traits: GemmTraits) -> int:
    """In results. Whatever else needs registers leaves fewer for the accumulator."""
    has_short_k = problem.k * traits.arithmetic.bytes <= _SHORT_K_BYTES
    if traits.promotes or has_short_k or traits.computes_a or traits.computes_b:
        return _SMALL_TILE
    has_tail = problem.k * traits.arithmetic.bytes % _STEP_BYTES != 0
    return _LARGE_TILE if has_tail or traits.is_dual else _LARGEST_TILE


def _with_tma(config: GemmConfig, problem: GemmProblem, traits: GemmTraits, target: Target) -> GemmConfig:
    if traits.is_dual or not traits.arithmetic.is_fast:  # flattening a loop of several MMAs stops them from overlapping
        return replace(config, stages=4, tma=True)
    stage_bytes = (config.m + config.n) * config.k * traits.arithmetic.bytes
    stages = (target.shared_memory - _EPILOGUE_BYTES - _BARRIER_BYTES) // stage_bytes
    pairs = config.warps == 4 and stages >= 6 and problem.tile_count(config) * config.splits > target.compute_units
    config = replace(config, stages=min(stages // 2, 4) if pairs else min(stages, _MOST_STAGES))
    stored_bytes = traits.stored_bytes if config.splits == 1 else traits.arithmetic.accumulator.bits // 8
    columns = _EPILOGUE_BYTES // (config.m * stored_bytes * (4 if pairs else 1))
    subtile = max(columns, 16) if stored_bytes > 2 and columns < config.n else 0
    return replace(config, tma=True, flatten=True, pairs=pairs, subtile=subtile)
