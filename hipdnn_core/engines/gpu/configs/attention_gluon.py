"""Configs of attention's warp-specialized kernels, which are written in Gluon."""

from dataclasses import dataclass, replace
from typing import ClassVar

from ....runtime.targets import Target
from ..ir.launch import Config
from ..ir.scalars import cdiv
from .attention import AttentionProblem
from .settings import flag

CONSUMER_ROWS = 64
_REGISTERS = 65536
_WARPGROUP = 128
_LONG_TILES = 2048
_LONG_ENOUGH_FOR_SMALL_HEADS = 512


@dataclass(frozen=True)
class GluonConfig(Config):
    """Each of the `consumers` is a warpgroup that keeps 64 rows, and the loop takes `n` rows of the other side."""

    tunable = ("n", "stages", "variant")
    is_gluon: ClassVar[bool] = True

    n: int
    gluon: bool = flag()
    consumers: int = flag(2)
    persistent: bool = flag()

    @property
    def m(self) -> int:
        return self.consumers * CONSUMER_ROWS

    @property
    def registers_at_launch(self) -> int:
        """Of each thread, before the producer's warpgroup hands most of its own to the consumers."""
        return _REGISTERS // (_WARPGROUP * (self.consumers + 1)) // 8 * 8


def gluon_forward_configs(problem: AttentionProblem, target: Target) -> list[GluonConfig]:
    if problem.widest <= 64 and problem.keys < _LONG_ENOUGH_FOR_SMALL_HEADS:
        return []
    config = GluonConfig(128 if problem.head_dim_v <= 128 else 64, stages=2)
    three = GluonConfig(64, stages=4, consumers=3)  # with small heads the softmax takes longer than the GEMMs
    pads_little = _padded(problem.queries, three) * 20 <= _padded(problem.queries, config) * 21
    if 64 < problem.widest <= 96 and not problem.is_causal and pads_little:
        config = three
    return _if_it_pays(config, problem, target, problem.heads, problem.queries, problem.keys)


def gluon_dq_configs(problem: AttentionProblem, target: Target) -> list[GluonConfig]:
    n = 128 if problem.widest <= 128 else 64 if problem.head_dim + problem.head_dim_v <= 384 else 32
    configs = _if_it_pays(GluonConfig(n, stages=2), problem, target, problem.heads, problem.queries, problem.keys)
    return configs if problem.widest > 64 else []


def gluon_dk_dv_configs(problem: AttentionProblem, target: Target, group: int) -> list[GluonConfig]:
    config = GluonConfig(64, stages=2) if problem.widest <= 128 else GluonConfig(32, stages=3)
    configs = _if_it_pays(config, problem, target, problem.heads // group, problem.keys, problem.queries)
    return configs if problem.widest > 64 else []


def _padded(rows: int, config: GluonConfig) -> int:
    return cdiv(rows, config.m) * config.m


def _if_it_pays(
    config: GluonConfig, problem: AttentionProblem, target: Target, heads: int, kept: int, streamed: int
) -> list[GluonConfig]:
    """Its tiles are large, and it cannot split a sum. `kept` and `streamed` count the rows of the two sides.

    A persistent program fetches its next tile's operands during an epilogue, but is dealt its tiles in advance. So
    where tiles are long and of unequal lengths, the hardware's scheduler does better.
    """
    if not target.has_tma or problem.dtype.bits != 16 or problem.widest > 256 or kept < 128 or streamed <= 128:
        return []
    if 2 * problem.batch * heads * cdiv(kept, config.m) <= target.compute_units:
        return []
    is_uneven = problem.is_causal and not (problem.has_window or problem.has_lengths) and streamed >= _LONG_TILES
    return [replace(config, gluon=True, persistent=not is_uneven)]
