"""The config of split-K's second launch."""

from dataclasses import dataclass

from ..ir.launch import Config
from ..ir.scalars import power_of_two

_TILE_ELEMENTS = 512
_FEW_SPLITS = 4
_MANY_RESULTS = 2**17
"""These fill the GPU even if each thread adds up all the splits of its results, which is fastest."""


@dataclass(frozen=True)
class SplitKConfig(Config):
    """A program adds up m rows of n columns, k splits at a time."""

    m: int
    n: int
    k: int


def split_k_config(results: int, columns: int, splits: int) -> SplitKConfig:
    n = power_of_two(columns, 16, 128)
    k = 1 if splits <= _FEW_SPLITS or results >= _MANY_RESULTS else 8
    return SplitKConfig(max(_TILE_ELEMENTS // n // k, 1), n, k)
