"""Configs of the kernels that touch each element once: pointwise work, RoPE and block scaling."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from ....runtime.targets import Target
from ..ir.launch import Config
from ..ir.scalars import cdiv, power_of_two
from .tables import Table

MOST_PADDING = 1.15
"""The tiles of an axis may cover this many times its size."""
_LONG_EXPRESSION = 32
"""In operations. Beyond it, a thread takes fewer elements, to save registers."""
_TRANSPOSED_SIDE = 64
_MOST_HEADS = 16
_PROGRAMS_PER_UNIT = 16


@dataclass(frozen=True, kw_only=True)
class ElementwiseTable(Table):
    threads: int
    """Of one program."""


@dataclass(frozen=True)
class TileConfig(Config):
    """A program takes m rows of n columns."""

    tunable: ClassVar[tuple[str, ...]] = ("m", "n", "warps")

    m: int
    n: int


class PointwiseProblem(NamedTuple):
    rows: int
    columns: int
    vector: int
    """The elements in the widest store."""
    operations: int = 1
    transposes: bool = False
    """Whether some tensor is contiguous along the rows."""


def pointwise_configs(problem: PointwiseProblem, target: Target) -> list[TileConfig]:
    threads = ElementwiseTable.of(target).threads
    per_thread = 4 if problem.operations > _LONG_EXPRESSION else min(2 * problem.vector, 8)
    configs = []
    for factor in (4, 1) if problem.transposes else (1, 2):
        elements = n = factor * threads * per_thread
        if problem.rows != 1:
            n = power_of_two(problem.columns, high=_TRANSPOSED_SIDE if problem.transposes else elements)
            while problem.rows > 1 and n > 32 and cdiv(problem.columns, n) * n > MOST_PADDING * problem.columns:
                n //= 2
        configs.append(TileConfig(elements // n, n, warps=threads // target.wave_size))
    return configs


@dataclass(frozen=True)
class RopeConfig(TileConfig):
    """`splits` programs divide the heads of a tile among them."""

    tunable = ("m", "n", "warps", "splits")

    splits: int = 1


def rope_configs(heads: int, rows: int, pairs: int, target: Target) -> list[RopeConfig]:
    n = power_of_two(pairs, 8, 128)
    configs = []
    for per_thread in (8, 4):
        m = per_thread * ElementwiseTable.of(target).threads // n if rows > 4 else power_of_two(rows)
        warps = power_of_two(m * n // per_thread // target.wave_size)
        wanted = cdiv(_PROGRAMS_PER_UNIT * target.compute_units, max(cdiv(rows, m), 1))
        configs.append(RopeConfig(m, n, max(min(wanted, heads), cdiv(heads, _MOST_HEADS), 1), warps=warps))
    return configs


@dataclass(frozen=True)
class QuantizeConfig(TileConfig):
    """m rows of n blocks, k elements of each block at a time."""

    k: int


def quantize_configs(block: int, blocks: int, along_rows: bool, target: Target) -> list[QuantizeConfig]:
    """A row has `blocks` blocks of `block` elements. With `along_rows`, the rows are what is contiguous."""
    threads = ElementwiseTable.of(target).threads
    fewest_rows = _TRANSPOSED_SIDE if along_rows else 1
    configs = []
    for per_thread in (32, 16):
        elements = threads * per_thread
        k = power_of_two(block, high=elements // fewest_rows)
        n = power_of_two(blocks, high=max(min(elements // fewest_rows, 256) // k, 1))
        configs.append(QuantizeConfig(elements // k // n, n, k, warps=threads // target.wave_size))
    return configs
