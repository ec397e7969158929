"""AMD Instinct: gfx90a (MI200), gfx942 (MI300) and gfx950 (MI350)."""

from dataclasses import replace

from .attention import AttentionTable, DkDvConfig, DqConfig, ForwardConfig
from .conv import ConvTable
from .elementwise import ElementwiseTable
from .linear_attention import GradientsConfig, LinearAttentionTable, PrepareConfig, RowsConfig
from .mma import MmaTable, Tile
from .moe import MoeTable
from .reduce import ReductionTable
from .tables import Borrowed, serve

_FROM_HOPPER = Borrowed("the H100's, cut down until they compile without spills")

serve("cdna", ElementwiseTable(origin=_FROM_HOPPER, threads=256))
serve("cdna", ReductionTable(origin=_FROM_HOPPER, row_registers=40960, resident_threads=1024, fewest_threads=256))

_FROM_AITER = Borrowed("AITER's published tiles, cut down until they compile without spills")
_MMA_TILES = (
    Tile(256, 128, 128, 8, 2),
    Tile(128, 128, 128, 4, 2),
    Tile(128, 64, 128, 4, 2),
    Tile(64, 64, 128, 4, 2),
    Tile(64, 16, 256, 4, 2),
    Tile(32, 64, 256, 4, 2),
    Tile(16, 64, 256, 4, 2),
)
serve("cdna", MmaTable(origin=_FROM_AITER, tiles=_MMA_TILES, mfma_size=16))
serve("cdna", MoeTable(origin=_FROM_AITER, largest_tile=128 * 128))
serve("cdna", ConvTable(origin=_FROM_HOPPER))

_ATTENTION = AttentionTable(
    origin=_FROM_AITER,
    forward={128: [ForwardConfig(128, 64, mfma_size=32), ForwardConfig(64, 64)], 256: [ForwardConfig(64, 32)]},
    dq={128: [DqConfig(128, 32), DqConfig(64, 32)], 256: [DqConfig(64, 16)]},
    dk_dv={128: [DkDvConfig(32, 64), DkDvConfig(32, 128)], 256: [DkDvConfig(16, 64)]},
    decode_programs=4,
    common={"mfma_size": 16, "waves_per_eu": 2, "branchless": True, "half_up": True},
)
serve("cdna", _ATTENTION)
serve("gfx950", replace(_ATTENTION, common={**_ATTENTION.common, "half_up": False}))

serve(
    "cdna",
    LinearAttentionTable(
        origin=_FROM_HOPPER,
        chunk=32,
        prepare=(PrepareConfig(128, mfma_size=16), PrepareConfig(64, mfma_size=16)),
        gradients=(GradientsConfig(64, 32, mfma_size=16), GradientsConfig(64, 32, mfma_size=16)),
        scan=RowsConfig(32, warps=2, stages=2, mfma_size=16),
        wide_scan=RowsConfig(64, stages=2, mfma_size=16),
        state_per_thread=16,
    ),
)
