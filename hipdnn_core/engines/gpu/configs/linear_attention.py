"""Configs of the linear-attention kernels. All chunked kernels of a node share one chunk size."""

import math
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple

from ....runtime.targets import Target
from ..ir.launch import Config
from ..ir.scalars import cdiv, power_of_two
from .tables import Table

SMALLEST_CHUNK = 16
_MMA_ROWS = 16
"""What one warp takes of a GEMM's left operand."""
_MOST_DECODED_UPDATES = 4
"""For an average sequence. Up to here, moving the states takes longer than stepping through them."""
_FLOAT_THREADS = 256
_FLOAT_DEPTH = 32
"""A float32 GEMM may run without the matrix units, and then holds its operands' whole depth in registers."""
_STATE_BYTES = 128 * 2
"""Of a value channel, in the operands' type. The tables are for up to this many."""


@dataclass(frozen=True)
class RowsConfig(Config):
    """A program takes m rows: value channels of a state, or tokens."""

    tunable: ClassVar[tuple[str, ...]] = ("m", "warps", "stages")

    m: int


@dataclass(frozen=True)
class ColumnsConfig(Config):
    """A program takes n value channels of a chunk at a time."""

    tunable: ClassVar[tuple[str, ...]] = ("n", "warps")

    n: int


@dataclass(frozen=True)
class PrepareConfig(Config):
    """k key channels at a time. Like the next, it takes no stages: see the compiler faults in docs/kernels.md."""

    tunable: ClassVar[tuple[str, ...]] = ("k", "warps")

    k: int


@dataclass(frozen=True)
class GradientsConfig(Config):
    """A program has k key channels, which decides the workspace, and takes n value channels at a time."""

    tunable: ClassVar[tuple[str, ...]] = ("n", "warps")

    k: int
    n: int


@dataclass(frozen=True, kw_only=True)
class LinearAttentionTable(Table):
    """For 16-bit operands and K up to 128. A pair is for one gate a head, and for one a key channel."""

    chunk: int
    prepare: tuple[PrepareConfig, PrepareConfig]
    gradients: tuple[GradientsConfig, GradientsConfig]
    scan: RowsConfig
    widest_scan: tuple[int, int]
    """In value channels, where `scan` would have more programs than there are compute units."""
    state_per_thread: int
    """In elements, when decoding."""


class LinearAttentionProblem(NamedTuple):
    rows: int
    sequences: int
    heads: int
    key_dim: int
    value_dim: int
    element_bytes: int
    channel_gates: bool
    checkpoint_interval: int
    batch_invariant: bool
    """Then no choice may depend on the rows or the sequences."""

    @property
    def padded_key_dim(self) -> int:
        return power_of_two(self.key_dim, _MMA_ROWS)


def prefers_decoding(problem: LinearAttentionProblem) -> bool:
    """Checkpoints within a chunk need it too."""
    is_short = problem.rows <= _MOST_DECODED_UPDATES * problem.sequences and not problem.batch_invariant
    return is_short or problem.checkpoint_interval % SMALLEST_CHUNK != 0


def chunk_size(problem: LinearAttentionProblem, target: Target) -> int:
    """Short sequences get short chunks, since each takes at least one in the workspace."""
    chunk = LinearAttentionTable.of(target).chunk // _oversize(problem)
    if problem.element_bytes > 2:
        chunk = SMALLEST_CHUNK  # float32 GEMMs may run without the matrix units, where a chunk's cost is quadratic
    if not problem.batch_invariant and problem.rows <= SMALLEST_CHUNK * problem.sequences:
        chunk = SMALLEST_CHUNK
    return math.gcd(max(chunk, SMALLEST_CHUNK), problem.checkpoint_interval)


def prepare_config(problem: LinearAttentionProblem, target: Target) -> PrepareConfig:
    config = LinearAttentionTable.of(target).prepare[problem.channel_gates]
    if problem.element_bytes > 2:
        config = replace(config, k=_FLOAT_DEPTH, warps=4)
    return replace(config, k=min(config.k, problem.padded_key_dim))


def scan_config(problem: LinearAttentionProblem, target: Target) -> RowsConfig:
    """A step's latency bounds a few long sequences, so they get narrow blocks. Wide ones fetch q and k less often."""
    table = LinearAttentionTable.of(target)
    if problem.element_bytes > 2:
        return replace(table.scan, m=_MMA_ROWS, warps=_FLOAT_THREADS // target.wave_size, stages=1)
    m = table.scan.m
    is_crowded = problem.sequences * problem.heads * cdiv(problem.value_dim, m) > target.compute_units
    if not problem.batch_invariant and _oversize(problem) == 1 and is_crowded:
        m = table.widest_scan[problem.channel_gates]
    return replace(table.scan, m=power_of_two(problem.value_dim, _MMA_ROWS, max(m // _oversize(problem), _MMA_ROWS)))


def gradients_config(problem: LinearAttentionProblem, target: Target) -> GradientsConfig:
    config = LinearAttentionTable.of(target).gradients[problem.channel_gates]
    if problem.element_bytes > 2:
        config = replace(config, n=_MMA_ROWS, warps=_FLOAT_THREADS // target.wave_size)
    n = power_of_two(problem.value_dim, _MMA_ROWS, config.n // _oversize(problem) ** 2)
    return replace(config, k=min(config.k, problem.padded_key_dim), n=n)


def columns_config(problem: LinearAttentionProblem, target: Target) -> ColumnsConfig:
    return ColumnsConfig(power_of_two(problem.value_dim, high=_STATE_BYTES // problem.element_bytes))


def decode_config(problem: LinearAttentionProblem, target: Target) -> RowsConfig:
    """One warp, so that a sum along K needs no shared memory."""
    elements = LinearAttentionTable.of(target).state_per_thread * target.wave_size
    m = power_of_two(problem.value_dim, high=max(elements // problem.padded_key_dim, 1))
    return RowsConfig(m, warps=1)


def rows_config(width: int, target: Target) -> RowsConfig:
    """For the kernels that sum along rows of this many elements."""
    warps, elements_per_thread = 4, 16
    return RowsConfig(max(elements_per_thread * warps * target.wave_size // width, 1), warps=warps)


def _oversize(problem: LinearAttentionProblem) -> int:
    return cdiv(problem.padded_key_dim * problem.element_bytes, _STATE_BYTES)
