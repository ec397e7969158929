"""AMD Radeon: gfx11 (RDNA 3) and gfx12 (RDNA 4)."""

from .attention import AttentionTable, DkDvConfig, DqConfig, ForwardConfig
from .conv import ConvTable, Costed, Rates, WgradConfig
from .elementwise import ElementwiseTable
from .mma import MmaTable, Tile
from .moe import MoeTable
from .reduce import ReductionTable
from .tables import Borrowed, serve

_FROM_HOPPER = Borrowed("the H100's, cut down until they compile without spills")

serve("rdna", ElementwiseTable(origin=_FROM_HOPPER, threads=256))
serve("rdna", ReductionTable(origin=_FROM_HOPPER, row_registers=20480, resident_threads=1024, fewest_threads=256))

_FROM_AITER = Borrowed("AITER's published tiles, cut down until they compile without spills")
_MMA_TILES = (
    Tile(128, 128, 64, 8, 2),
    Tile(64, 64, 64, 4, 2),
    Tile(64, 16, 128, 4, 2),
    Tile(16, 64, 128, 4, 2),
)
serve("rdna", MmaTable(origin=_FROM_AITER, tiles=_MMA_TILES, multiplies=512, memory_bytes=6.5))
serve("rdna", MoeTable(origin=_FROM_AITER, largest_tile=128 * 128))
serve(
    "rdna",
    AttentionTable(
        origin=_FROM_HOPPER,
        forward={
            64: [ForwardConfig(128, 64, warps=8), ForwardConfig(64, 32)],
            128: [ForwardConfig(128, 32, warps=8), ForwardConfig(32, 32)],
        },
        dq={64: [DqConfig(128, 16, warps=8)], 128: [DqConfig(64, 16)], 256: [DqConfig(64, 64, warps=8, reload=True)]},
        dk_dv={64: [DkDvConfig(16, 64)], 128: [DkDvConfig(16, 32)], 256: [DkDvConfig(32, 64, warps=8, reload=True)]},
        decode_programs=4,
        common={"branchless": True, "half_up": True},
    ),
)
# RDNA 3 holds each operand of its matrix units twice.
serve(
    "gfx11",
    AttentionTable(
        origin=_FROM_HOPPER,
        forward={
            64: [ForwardConfig(128, 64, warps=8), ForwardConfig(64, 32)],
            128: [ForwardConfig(128, 16, warps=8), ForwardConfig(32, 32)],
        },
        forward_for={kind: {64: [ForwardConfig(64, 32)]} for kind in ("bias", "dropout", "score_mod")},
        dq={
            64: [DqConfig(128, 16, warps=8)],
            128: [DqConfig(64, 32, reload=True)],
            256: [DqConfig(32, 32, warps=8, reload=True)],
        },
        dk_dv={
            64: [DkDvConfig(32, 64, reload=True)],
            128: [DkDvConfig(32, 64, warps=8, reload=True)],
            256: [DkDvConfig(32, 32, warps=8, reload=True)],
        },
        decode_programs=4,
        common={"branchless": True, "half_up": True},
    ),
)

serve(
    "rdna",
    ConvTable(
        origin=Borrowed("GEMM's tiles, at the cycles that `cudnn-compat loops` replays for a 3 x 3 filter on gfx1100"),
        wgrad=(
            Costed(WgradConfig(128, 128, 32, warps=8, stages=2), 1190, 2000, 4),
            Costed(WgradConfig(64, 64, 32, stages=2), 380, 500, 8),
            Costed(WgradConfig(16, 64, 64, stages=2), 380, 200, 8),
        ),
        rates=Rates(partials_per_cycle=1.0, lone_slowdown=1.5),
    ),
)
