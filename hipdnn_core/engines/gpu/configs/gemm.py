"""GEMM's configs."""

from dataclasses import asdict, dataclass, replace

from ....runtime.targets import Target
from .mma import Arithmetic, GemmProblem, MmaConfig, ranked_tiles
from .settings import flag

_LARGE_TILE = 128 * 256
_SHORT_K_BYTES = 512
"""With a K of up to this many bytes, the stores take the time."""
_EPILOGUE_BYTES = 33 * 1024
"""The shared memory that a persistent kernel's epilogue needs beside the pipeline's stages."""
_FEWEST_TMA_ROWS = 64


@dataclass(frozen=True)
class GemmConfig(MmaConfig):
    tma: bool = flag(alias="copy")
    """The persistent kernel, whose operands come by TMA."""
    flatten: bool = flag(alias="flat")
    """Its loops over tiles and over K are pipelined as one, so a tile's first loads overlap the last epilogue."""
    pairs: bool = flag()
    """Two of its programs share each compute unit, so that one's epilogue runs beside the other's main loop."""


@dataclass(frozen=True)
class GemmTraits:
    """What a config depends on besides the sizes."""

    arithmetic: Arithmetic
    promotes: bool
    is_dual: bool
    """Whether one A is multiplied by two Bs."""
    fits_tma: bool


def gemm_configs(problem: GemmProblem, traits: GemmTraits, target: Target) -> list[GemmConfig]:
    arithmetic, b_count = traits.arithmetic, 1 + traits.is_dual
    has_short_k = problem.k * arithmetic.bytes <= _SHORT_K_BYTES
    largest = _LARGE_TILE // 2 if traits.promotes or has_short_k else _LARGE_TILE
    side_by_side = replace(problem, n=problem.n * b_count)
    configs = []
    for tile in ranked_tiles(side_by_side, arithmetic, target, largest, may_split=not traits.is_dual):
        config = GemmConfig(**asdict(tile) | {"n": max(tile.n // b_count, 16)})
        if target.has_tma and traits.fits_tma and arithmetic.is_fast and config.m >= _FEWEST_TMA_ROWS:
            config = _with_tma(config, problem, traits, target)
        configs.append(config)
    return configs


def _with_tma(config: GemmConfig, problem: GemmProblem, traits: GemmTraits, target: Target) -> GemmConfig:
    if traits.is_dual:  # flattening a loop of two MMAs stops them from overlapping
        return replace(config, stages=4, tma=True)
    stage_bytes = (config.m + config.n) * config.k * traits.arithmetic.bytes
    stages = (target.shared_memory - _EPILOGUE_BYTES) // stage_bytes
    if config.warps == 4 and stages >= 6 and problem.tile_count(config) > target.compute_units:
        return replace(config, stages=min(stages // 2, 4), tma=True, flatten=True, pairs=True)
    return replace(config, stages=min(stages, 6), tma=True, flatten=True)
