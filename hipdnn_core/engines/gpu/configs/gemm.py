"""GEMM's configs."""

from dataclasses import dataclass, replace

from ....runtime.targets import Target
from .mma import Arithmetic, GemmProblem, MmaConfig, MmaTable, Splitting, ranked_tiles
from .settings import flag

_SMALL_TILE = 128 * 128
_LARGE_TILE = 128 * 256
_LARGEST_TILE = 256 * 256
_SHORT_K_BYTES = 512
"""With a K of up to this many bytes, the stores take the time."""
_EPILOGUE_BOUND_K = 1536
"""Up to here, an epilogue that loads a matrix takes about as long as the main loop."""
_EPILOGUE_BYTES = 32 * 1024
"""The shared memory through which a persistent kernel's stores pass, beside the pipeline's stages."""
_BARRIER_BYTES = 1024
_FEWEST_STAGES, _MOST_STAGES = 3, 8


@dataclass(frozen=True)
class GemmConfig(MmaConfig):
    tma: bool = flag(alias="copy")
    """The persistent kernel, whose operands come by TMA."""
    flatten: bool = flag(alias="flat")
    """Its loops over tiles and over K are pipelined as one, so a tile's first loads overlap the last epilogue."""
    pairs: bool = flag()
    """Two of its programs share each compute unit, so that one's epilogue runs beside the other's main loop."""
    halves: bool = flag()
    """It multiplies half of a tile's rows at a time, so that a step's promoted sum takes half the registers."""
    tall: bool = flag()
    """Its tiles have half as many rows again, as a second product, and so fill the card for other sizes."""
    subtile: int = flag(0)
    """The epilogue takes this many columns at a time, which saves shared memory and registers."""
    split_tail: bool = flag()
    """Only the tiles of the last, partial wave are split along K, in a launch of their own."""
    swap_ab: bool = flag()
    """The GEMM is transposed: m counts the columns of B, and n the rows of A."""

    @property
    def rows(self) -> int:
        return self.m + self.m // 2 * self.tall

    @property
    def upper_rows(self) -> int:
        """Those of a tile's first product."""
        return self.m // 2 if self.halves else self.m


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
    reduces: bool = False
    loads_matrix: bool = False
    """Whether the epilogue keeps totals of its tiles, and whether it reads an element for each result."""
    stored_bytes: int = 2
    """Of the widest type that the epilogue stores."""

    @property
    def allows_split_tail(self) -> bool:
        """Two launches then run the epilogue, so it can neither keep totals by tile nor work in place."""
        return not (self.reduces or self.loads_matrix)

    @property
    def allows_tall(self) -> bool:
        """Such a tile leaves few registers to the epilogue."""
        return self.fits_tma and self.arithmetic.bytes == 2 and not (self.is_dual or self.reduces or self.loads_matrix)


def gemm_configs(problem: GemmProblem, traits: GemmTraits, target: Target) -> list[GemmConfig]:
    table, arithmetic = MmaTable.of(target), traits.arithmetic
    swaps = _swaps(problem, traits, table)
    if swaps:
        problem = replace(problem, m=problem.n, n=problem.m)
    computes_left = traits.computes_b if swaps else traits.computes_a
    tiles = table.computed_tiles if computes_left and arithmetic.is_fast else ()
    if target.has_tma and traits.allows_tall and not swaps:
        tiles = (*table.tiles, *table.tall_tiles)
    splitting = Splitting.NONE if traits.is_dual else Splitting.TAIL if traits.allows_split_tail else Splitting.ALL
    # A persistent kernel's main loop waits for each epilogue. Two small programs run one beside the other.
    overlaps = target.has_tma and _is_bound_by_epilogue(problem, traits)
    largest = _SMALL_TILE if overlaps else largest_tile(problem, traits)
    b_count = 1 + traits.is_dual
    configs = []
    for tile in ranked_tiles(replace(problem, n=problem.n * b_count), arithmetic, target, largest, splitting, tiles):
        config = replace(GemmConfig(**vars(tile)), n=max(tile.n // b_count, 16), swap_ab=swaps)
        if splitting is Splitting.TAIL and config.splits > 1 and problem.tile_count(config) > target.compute_units:
            config = replace(config, split_tail=True)
        if (tile.m * tile.n).bit_count() > 1:
            config = _tall(config)
        elif overlaps and tile.m == tile.n == 128:
            config = _overlapping(config, traits)
        elif target.has_tma and _gains_by_tma(config, traits, table):
            config = _with_tma(config, problem, traits, target)
        elif config.m * config.n == _LARGEST_TILE:  # the accumulator leaves too few registers for a whole epilogue
            config = replace(config, subtile=config.n // 2)
        configs.append(config)
    return configs


def _tall(config: GemmConfig) -> GemmConfig:
    """From a tile with a side that is no power of two. Flattening its loop would stop its MMAs from overlapping."""
    swaps = config.n.bit_count() > 1
    rows, columns = (config.n, config.m) if swaps else (config.m, config.n)
    return replace(config, m=rows * 2 // 3, n=columns, swap_ab=swaps, tma=True, tall=True)


def _is_bound_by_epilogue(problem: GemmProblem, traits: GemmTraits) -> bool:
    return traits.loads_matrix and traits.arithmetic.bytes == 2 and problem.k <= _EPILOGUE_BOUND_K


def _overlapping(config: GemmConfig, traits: GemmTraits) -> GemmConfig:
    if traits.fits_tma and not traits.reduces and not traits.is_dual:
        subtile = config.n // 2 if traits.stored_bytes > 2 else 0  # or the loaded matrix would spill
        return replace(config, stages=3, tma=True, pairs=True, subtile=subtile)
    return replace(config, warps=8, stages=3)


def _gains_by_tma(config: GemmConfig, traits: GemmTraits, table: MmaTable) -> bool:
    """Small tiles of split products need several programs on a compute unit, which the persistent kernel lacks."""
    suits = traits.arithmetic.is_fast or (traits.arithmetic.precision == "split" and config.warps == 8)
    return suits and traits.fits_tma and config.m >= table.mma_rows


def _swaps(problem: GemmProblem, traits: GemmTraits, table: MmaTable) -> bool:
    if not table.mma_rows or traits.is_dual or not traits.arithmetic.is_fast or traits.computes_a:
        return False
    return problem.n >= table.mma_rows and (traits.computes_b or problem.m <= table.mma_rows // 2)


def has_short_k(problem: GemmProblem, arithmetic: Arithmetic) -> bool:
    return problem.k * arithmetic.bytes <= _SHORT_K_BYTES


def largest_tile(problem: GemmProblem, traits: GemmTraits) -> int:
    """In results. Whatever else needs registers leaves fewer for the accumulator."""
    if traits.promotes or has_short_k(problem, traits.arithmetic) or traits.computes_a or traits.computes_b:
        return _SMALL_TILE
    return _LARGE_TILE if traits.is_dual else _LARGEST_TILE


def _with_tma(config: GemmConfig, problem: GemmProblem, traits: GemmTraits, target: Target) -> GemmConfig:
    if traits.is_dual or not traits.arithmetic.is_fast:  # flattening a loop of several MMAs stops them from overlapping
        return replace(config, stages=4, tma=True)
    tiles, units = problem.tile_count(config), target.compute_units
    programs = tiles - tiles % units if config.split_tail else tiles * config.splits
    pairs = config.warps == 4 and _stages_that_fit(config, traits, target) >= 6 and programs > units
    if traits.promotes:
        config = _for_promotion(config, problem, traits, target, pairs)
    stages = _stages_that_fit(config, traits, target)
    config = replace(config, stages=min(stages // 2, 4) if pairs else min(stages, _MOST_STAGES))
    config = replace(config, tma=True, flatten=True, pairs=pairs)
    return in_subtiles(config, traits.stored_bytes)


def _stages_that_fit(config: GemmConfig, traits: GemmTraits, target: Target) -> int:
    stage_bytes = (config.rows + config.n) * config.k * traits.arithmetic.bytes
    return (target.shared_memory - _EPILOGUE_BYTES - _BARRIER_BYTES) // stage_bytes


def _for_promotion(
    config: GemmConfig, problem: GemmProblem, traits: GemmTraits, target: Target, pairs: bool
) -> GemmConfig:
    """A step's sum takes a second accumulator, and its addition waits for the matrix units. A program that has no other
    to fill that time takes longer steps."""
    is_large = config.m * config.n == _SMALL_TILE
    if pairs:
        return replace(config, halves=is_large)
    longer = replace(config, k=2 * config.k)
    gains = problem.steps_per_split(longer) >= _FEWEST_STAGES <= _stages_that_fit(longer, traits, target)
    return replace(longer if gains else config, warps=8 if is_large else config.warps)


def in_subtiles(config: GemmConfig, stored_bytes: int) -> GemmConfig:
    """With an epilogue narrow enough that stores of a wide type cost the persistent kernel no stage."""
    columns = max(_EPILOGUE_BYTES // (config.m * stored_bytes * (4 if config.pairs else 1)), 16)
    is_too_wide = config.flatten and stored_bytes > 2 and columns < (config.subtile or config.n)
    return replace(config, subtile=columns) if is_too_wide else config
