"""Any other GPU: small tiles that fit anywhere."""

from .attention import AttentionTable, DkDvConfig, DqConfig, ForwardConfig
from .conv import ConvTable
from .elementwise import ElementwiseTable
from .linear_attention import GradientsConfig, LinearAttentionTable, PrepareConfig, RowsConfig
from .mma import MmaTable, Tile
from .moe import MoeTable
from .reduce import ReductionTable
from .tables import Borrowed, serve

_SMALLEST = Borrowed("the smallest of the other families")

serve("generic", ElementwiseTable(origin=_SMALLEST, threads=128))
serve("generic", ReductionTable(origin=_SMALLEST, row_registers=20480, resident_threads=512))

_MMA_TILES = (
    Tile(64, 64, 64, 4, 2),
    Tile(32, 32, 64, 4, 2),
)
serve("generic", MmaTable(origin=_SMALLEST, tiles=_MMA_TILES, multiplies=512, memory_bytes=8))
serve("generic", MoeTable(origin=_SMALLEST, largest_tile=128 * 128))
serve("generic", ConvTable(origin=_SMALLEST))
serve(
    "generic",
    AttentionTable(
        origin=_SMALLEST,
        forward={128: [ForwardConfig(64, 32, stages=2)]},
        dq={128: [DqConfig(64, 32)]},
        dk_dv={128: [DkDvConfig(32, 64)]},
    ),
)

serve(
    "generic",
    LinearAttentionTable(
        origin=_SMALLEST,
        chunk=16,
        prepare=(PrepareConfig(64, warps=1), PrepareConfig(32, warps=1)),
        gradients=(GradientsConfig(64, 16), GradientsConfig(64, 16)),
        scan=RowsConfig(16),
        widest_scan=(16, 16),
        state_per_thread=16,
    ),
)
