"""NVIDIA Hopper: sm_90."""

from .conv import ConvTable
from .elementwise import ElementwiseTable
from .mma import MmaTable, Tile
from .moe import MoeTable
from .reduce import ReductionTable
from .tables import Measured, serve

_H100 = Measured("H100")

serve("hopper", ElementwiseTable(origin=_H100, threads=128))
serve(
    "hopper",
    ReductionTable(
        origin=_H100, row_registers=49152, resident_threads=512, has_async_copies=True, has_large_programs=True
    ),
)

_MMA_TILES = (
    Tile(128, 256, 128, 8, 3),
    Tile(256, 128, 128, 8, 3),
    Tile(128, 128, 128, 4, 4),
    Tile(256, 64, 128, 4, 4),
    Tile(128, 64, 128, 4, 4),
    Tile(64, 128, 128, 4, 4),
    Tile(64, 64, 256, 4, 4),
    Tile(64, 32, 256, 4, 4),
    Tile(64, 16, 256, 4, 4),
    Tile(32, 64, 256, 4, 4),
    Tile(16, 128, 256, 4, 4),
    Tile(16, 64, 512, 4, 4),
)
serve("hopper", MmaTable(origin=_H100, tiles=_MMA_TILES))
serve("hopper", MoeTable(origin=_H100, largest_tile=128 * 256))
serve("hopper", ConvTable(origin=_H100, has_own_tiles=True))
