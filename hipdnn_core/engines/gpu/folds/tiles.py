"""Tile rules. A tile is m rows by k pieces of n columns, and a piece gives each thread about one 16-byte access.

The numbers were measured on an H100. AMD's follow them, cut down until they compile without spills.
"""

from dataclasses import dataclass, replace

from ....runtime.targets import Target
from ..launch import Tiles, cdiv, power_of_two
from .sweeps import Frame

_MOST_PIECES = 8
_REGISTERS = {"hopper": 49152, "cdna": 40960}
"""How many a program may fill with its rows."""
_TILE = 8192
"""The elements that keep a compute unit busy."""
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
    sources: int = 1
    """The tensors that are read element by element, fused ones included."""

    @property
    def is_hopper(self) -> bool:
        return self.target.family == "hopper"

    @property
    def is_light(self) -> bool:
        """Whether a program may have 1024 threads, which leaves each 64 registers."""
        return self.is_hopper and self.registers == 1 and self.sources <= 1

    @property
    def can_pipeline(self) -> bool:
        """Whether a loop's loads can be copies into shared memory, which take at least 4 aligned bytes."""
        return self.is_hopper and self.frame.inner * 4 % self.vector == 0

    @property
    def run(self) -> int:
        """The fewest rows of a tile. Where rows are neighbours in memory, they fill half a cache line."""
        return 1 if self.frame.along else power_of_two(self.frame.rows, high=4 * self.vector)

    @property
    def can_hold(self) -> bool:
        budget = _REGISTERS.get(self.target.family, 20480)
        return self.frame.columns * self.run * self.registers <= budget

    def warps(self, threads: int) -> int:
        return max(threads // self.target.wave_size, 1)


def held_tiles(demand: Demand, loops: bool) -> list[Tiles]:
    """Where programs loop, `splits` is their number for each compute unit."""
    share = 32 // power_of_two(demand.registers)
    if loops and demand.can_pipeline:
        share *= 4 if demand.sources <= 2 else 2
    form = _looping if loops else _single
    return list(dict.fromkeys(form(demand, max(each, 4)) for each in (share, share // 2)))


def _single(demand: Demand, share: int) -> Tiles:
    tiles = _held(demand, share, 1024 if demand.is_light and demand.frame.columns > 3 * _TILE else 512)
    return replace(tiles, variant="held+late" if _size(demand, tiles) * demand.registers >= _TILE else "held")


def _looping(demand: Demand, share: int) -> Tiles:
    """Few programs leave few partial sums, so each needs a tile or two on its way while it works."""
    if not demand.can_pipeline:
        tiles = _held(demand, share, 512)
        threads = tiles.warps * demand.target.wave_size
        has_room = _size(demand, tiles) <= threads * share
        splits = max((1024 if demand.target.is_amd else 512) // threads, 1)
        return replace(tiles, splits=splits, variant="held+loop" + "+ahead" * has_room)
    has_one_sum = demand.registers < 4
    tiles = _held(demand, share, 512 if has_one_sum or share < 32 else 256)
    if tiles.m == 1 and _TILE // 4 <= _size(demand, tiles) < _TILE:
        tiles = replace(tiles, m=2, n=2 * tiles.n, warps=2 * tiles.warps)
    tiles = replace(tiles, splits=max(_TILE // _size(demand, tiles), 1))
    fullness = tiles.splits * tiles.m * demand.frame.columns / _TILE
    if tiles.splits == 1 and 0.9 < fullness <= 1 and has_one_sum and share == 32 and demand.vector == 8:
        # Registers then have room for the next tile, which saves its way through shared memory.
        return replace(tiles, n=2 * tiles.n, warps=2 * tiles.warps, variant="held+loop+ahead")
    return replace(tiles, stages=3 if fullness >= 0.7 else 4, variant="held+loop")


def _held(demand: Demand, share: int, most_threads: int) -> Tiles:
    """Each thread gets about `share` elements."""
    frame, width = demand.frame, power_of_two(demand.frame.columns)
    # A row that fills a warp gets a program to itself, so that no other row waits at its barriers.
    fewest = 256 if demand.target.is_amd else 32 if width * demand.run >= 32 * share else 128
    threads = power_of_two(width * demand.run // share, fewest, most_threads)
    m = max(threads * share // width, demand.run)
    n = min(width, max(threads * demand.vector // m, 16 * demand.vector if frame.along else 1, width // _MOST_PIECES))
    return Tiles(m, n, warps=demand.warps(threads))


def _size(demand: Demand, tiles: Tiles) -> int:
    return tiles.m * power_of_two(demand.frame.columns)


def streamed_tiles(demand: Demand) -> list[Tiles]:
    frame, tiles = demand.frame, block_tiles(demand)
    row_tiles, blocks = max(cdiv(frame.rows, tiles.m), 1), cdiv(frame.columns, tiles.k * tiles.n)
    programs = demand.target.compute_units * (2 if demand.can_pipeline and not frame.along else 4)
    splits = min(programs // row_tiles, blocks)
    if splits > 1 and tiles.m * frame.columns >= _WORTH_SPLITTING:
        tiles = replace(tiles, stages=3 if demand.can_pipeline else 1)
        return [replace(tiles, splits=splits), replace(tiles, splits=2 * splits)]
    if frame.along and frame.inner >= 16 * tiles.n and demand.is_hopper:
        # With fewer and larger programs, more of a row is still in the cache when it is read again.
        factor = 4 if demand.is_light else 2
        return [replace(tiles, n=factor * tiles.n, warps=factor * tiles.warps), tiles]
    return [tiles]


def block_tiles(demand: Demand) -> Tiles:
    frame, threads = demand.frame, 256
    # Between the images of a batch an address takes a division, and odd ones need one for each element.
    piece = threads * (2 if frame.along and frame.spans_batch and frame.inner % 2 else demand.vector)
    if frame.along:
        m = piece // power_of_two(frame.inner * (8 if frame.spans_batch else 1), high=piece)
    elif frame.inner >= 2 * piece * demand.target.compute_units:
        m = piece
    else:
        m = power_of_two(frame.rows, high=32 * demand.vector)
        while m > 4 * demand.vector and cdiv(frame.rows, m) * m > 1.15 * frame.rows:
            m //= 2
    return Tiles(m, piece // m, 4 if max(demand.registers, demand.sources) <= 2 else 2, demand.warps(threads))


def finishing_tiles(frame: Frame, target: Target) -> Tiles:
    """For partial results, which are few and in the cache: many small programs with little code."""
    m = power_of_two(frame.rows // target.compute_units, 4, 32)
    return Tiles(m, 1024 // m, 2 if m == 4 else 4, 256 // target.wave_size)
