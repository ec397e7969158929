"""Tile rules. A tile is m rows by k pieces of n columns, and a piece gives each thread about one 16-byte access."""

from dataclasses import dataclass, replace

from ....runtime.targets import Target
from ..launch import Tiles, cdiv, power_of_two
from .sweeps import Frame

_MOST_PIECES = 8
_WORTH_SPLITTING = 2**16
"""In elements for one program. Below it, two more launches cost more than they save."""


@dataclass(frozen=True)
class Demand:
    frame: Frame
    target: Target
    vector: int
    """The elements in 16 bytes of the data."""
    registers: int
    """About how many each element of a held row takes."""

    @property
    def threads(self) -> int:
        return 256 if self.target.is_amd else 128

    @property
    def run(self) -> int:
        """The fewest rows of a tile. Where rows are neighbours in memory, they fill a cache line's half."""
        return 1 if self.frame.along else power_of_two(self.frame.rows, high=4 * self.vector)

    @property
    def can_hold(self) -> bool:
        budget = 40960 if self.target.family in ("hopper", "cdna") else 20480
        return self.frame.columns * self.run * self.registers <= budget

    def warps(self, threads: int) -> int:
        return max(threads // self.target.wave_size, 1)


def held_tiles(demand: Demand, loops: bool) -> list[Tiles]:
    """`splits` is the number of programs for each compute unit, where they loop."""
    choices = [_held(demand, max(share // demand.registers, 4), loops) for share in (32, 64, 16)]
    return list(dict.fromkeys(choices))


def _held(demand: Demand, share: int, loops: bool) -> Tiles:
    """Each thread gets about `share` elements."""
    frame, target = demand.frame, demand.target
    share, width = power_of_two(share), power_of_two(frame.columns)
    threads = power_of_two(width * demand.run // share, demand.threads, 512)
    m = max(threads * share // width, demand.run)
    n = min(width, max(threads * demand.vector // m, 16 * demand.vector if frame.along else 1, width // _MOST_PIECES))
    is_wide = frame.columns * m * demand.registers > 48 * threads
    variant = "held" + "+loop" * loops + "+late" * is_wide
    stages = 3 if loops and target.family == "hopper" else 1
    return Tiles(m, n, warps=demand.warps(threads), stages=stages, splits=max(512 // threads, 1), variant=variant)


def streamed_tiles(demand: Demand) -> list[Tiles]:
    frame, threads = demand.frame, 256
    piece = threads * demand.vector
    if frame.along:
        m = piece // power_of_two(frame.inner * (8 if frame.spans_batch else 1), high=piece)
    elif frame.inner >= 2 * piece * demand.target.compute_units:
        m = piece
    else:
        m = power_of_two(frame.rows, high=32 * demand.vector)
        while m > 4 * demand.vector and cdiv(frame.rows, m) * m > 1.15 * frame.rows:
            m //= 2
    tiles = Tiles(m, piece // m, 4 if demand.registers <= 2 else 2, demand.warps(threads))
    row_tiles, blocks = max(cdiv(frame.rows, m), 1), cdiv(frame.columns, tiles.k * tiles.n)
    splits = min(4 * demand.target.compute_units // row_tiles, blocks)
    if splits < 2 or m * frame.columns < _WORTH_SPLITTING:
        return [tiles]
    return [replace(tiles, splits=splits), replace(tiles, splits=max(splits // 2, 2))]


def finishing_tiles(frame: Frame, target: Target) -> Tiles:
    """For partial results, which are few and in the cache: many small programs, with many loads in flight."""
    m = power_of_two(frame.rows // target.compute_units, 4, 32)
    return Tiles(m, 1024 // m, 4, 256 // target.wave_size)
