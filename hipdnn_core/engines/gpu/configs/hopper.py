"""NVIDIA Hopper: sm_90."""

from dataclasses import replace

from .attention import AttentionTable, DkDvConfig, DqConfig, ForwardConfig
from .conv import ConvConfig, ConvTable, Costed, WgradConfig
from .elementwise import ElementwiseTable
from .linear_attention import GradientsConfig, LinearAttentionTable, PrepareConfig, RowsConfig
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

serve(
    "hopper",
    MmaTable(
        origin=_H100,
        tiles=(
            Tile(128, 256, 128, 8, 3),
            Tile(256, 128, 128, 8, 3, speed=0.9),
            Tile(128, 128, 128, 4, 4, speed=0.98),
            Tile(256, 64, 128, 4, 4, speed=0.85),
            Tile(64, 128, 128, 4, 4),
            Tile(128, 64, 128, 4, 4, speed=0.8),
            Tile(64, 64, 256, 4, 4, speed=0.85),
            Tile(64, 32, 256, 4, 4),
            Tile(64, 16, 256, 4, 4),
            Tile(32, 64, 256, 4, 4, speed=0.8),
            Tile(16, 128, 256, 4, 4),
            Tile(16, 64, 512, 4, 4),
        ),
        tall_tiles=(
            Tile(192, 256, 128, 8, 4, speed=0.9),
            Tile(192, 128, 128, 4, 5, speed=0.87),
            Tile(128, 192, 128, 4, 5, speed=0.86),
        ),
        split_tiles=(
            Tile(128, 128, 128, 8, 3),
            Tile(128, 64, 128, 4, 3, speed=0.9),
            Tile(64, 64, 128, 4, 3, speed=0.7),
            Tile(64, 16, 128, 4, 3, speed=0.3),
            Tile(16, 64, 256, 4, 3, speed=0.3),
        ),
        computed_tiles=(
            Tile(128, 128, 128, 8, 3, speed=0.6),
            Tile(64, 128, 256, 4, 3, stalls=0.6),
            Tile(64, 64, 256, 4, 3, speed=0.8, stalls=0.8),
            Tile(64, 32, 512, 4, 3, speed=0.75, stalls=1),
            Tile(64, 16, 512, 4, 3, speed=0.65, stalls=1),
        ),
        mma_rows=64,
        multiplies=2048,
        cache_bytes=60,
        memory_bytes=12.5,
    ),
)
serve("hopper", MoeTable(origin=_H100, largest_tile=128 * 256))

_CONV_TILES = (
    Costed(ConvConfig(128, 256, 64, tma=True, warps=8, stages=4), 1080, 5000),
    Costed(ConvConfig(256, 128, 64, tma=True, swap=True, warps=8, stages=4), 1080, 4600),
    Costed(ConvConfig(128, 128, 64, tma=True, tma_store=True, warps=8, stages=5), 690, 700),
    Costed(ConvConfig(256, 64, 64, tma=True, swap=True, tma_store=True, stages=4), 680, 3300),
    Costed(ConvConfig(128, 64, 64, tma=True, tma_store=True, stages=8), 430, 600),
    Costed(ConvConfig(128, 128, 64, tma=True, tma_store=True, one_tile=True, stages=3), 790, 1000, 2),
    Costed(ConvConfig(128, 64, 64, tma=True, tma_store=True, one_tile=True, stages=3), 500, 900, 2),
    Costed(ConvConfig(128, 256, 64, warps=8, stages=4), 1150, 7000),
    Costed(ConvConfig(128, 128, 64, warps=8, stages=3), 740, 2300, 2),
    Costed(ConvConfig(128, 64, 64, stages=3), 500, 1800, 3),
    Costed(ConvConfig(128, 32, 64, stages=3), 480, 1000, 3),
    Costed(ConvConfig(128, 16, 64, stages=3), 450, 800, 3),
)
_WGRAD_TILES = (
    Costed(WgradConfig(128, 256, 64, tma=True, warps=8, stages=4), 1100, 5000),
    Costed(WgradConfig(256, 128, 64, tma=True, warps=8, stages=4), 1120, 5000),
    Costed(WgradConfig(128, 128, 64, tma=True, blocks=2, warps=8, stages=4), 1160, 5000),
    Costed(WgradConfig(128, 128, 64, tma=True, stages=6), 590, 2500),
    Costed(WgradConfig(128, 64, 64, tma=True, stages=8), 390, 1400),
    Costed(WgradConfig(128, 64, 64, tma=True, swap=True, blocks=3, stages=4), 985, 4000),
    Costed(WgradConfig(64, 64, 64, tma=True, blocks=3, stages=3), 720, 1400, 2),
    Costed(WgradConfig(256, 128, 64, warps=8, stages=4), 1780, 4700),
    Costed(WgradConfig(128, 128, 64, stages=3), 950, 1700, 2),
    Costed(WgradConfig(128, 64, 64, stages=3), 540, 1000, 2),
    Costed(WgradConfig(64, 128, 64, stages=3), 700, 1000, 2),
    Costed(WgradConfig(64, 64, 64, stages=3), 480, 800, 4),
    Costed(WgradConfig(32, 128, 64, swap=True, stages=3), 620, 800, 2),
    Costed(WgradConfig(16, 128, 64, swap=True, stages=3), 600, 800, 2),
)
_SMALL_CONV_TILES = tuple(
    ConvConfig(64, n, k, tma=True, one_tile=True, stages=stages)
    for n, k, stages in ((16, 256, 5), (32, 256, 4), (64, 128, 5))
)
serve("hopper", ConvTable(origin=_H100, fprop=_CONV_TILES, small_fprop=_SMALL_CONV_TILES, wgrad=_WGRAD_TILES))

_SMALL_D128 = ForwardConfig(64, 64, stages=3, tma=True)
_LARGE_D128 = ForwardConfig(128, 64, stages=2, tma=True)
serve(
    "hopper",
    AttentionTable(
        origin=_H100,
        forward={
            64: [
                ForwardConfig(64, 64, stages=3),
                ForwardConfig(64, 128, stages=2, tma=True),
                ForwardConfig(128, 64, warps=8, stages=3),
            ],
            96: [ForwardConfig(128, 64, stages=3, tma=True), ForwardConfig(64, 64, stages=2, tma=True)],
            128: [_SMALL_D128, _LARGE_D128, ForwardConfig(128, 128, warps=8, stages=3, tma=True)],
            192: [ForwardConfig(128, 64, warps=8, stages=4, tma=True), ForwardConfig(64, 64, stages=2, tma=True)],
            256: [ForwardConfig(128, 64, warps=8, stages=2, tma=True), ForwardConfig(64, 64, stages=3, tma=True)],
        },
        forward_for={
            "large": {128: [_LARGE_D128, _SMALL_D128]},
            "fp8": {128: [ForwardConfig(m, 64, stages=3, tma=True, branchless=True) for m in (128, 64)]},
            "score_mod": {128: [replace(_SMALL_D128, branchless=True)]},
            "dropout": {64: [ForwardConfig(64, 32, stages=3), ForwardConfig(64, 64, stages=3)]},
            "bias": {128: [replace(_SMALL_D128, stages=2), _SMALL_D128]},
        },
        dq={
            96: [DqConfig(64, 64, stages=3, tma=True), DqConfig(128, 64, warps=8, stages=3, tma=True)],
            128: [DqConfig(128, 64, warps=8, stages=3, tma=True), DqConfig(64, 64, stages=2, tma=True)],
            192: [DqConfig(128, 64, warps=8, stages=3, tma=True), DqConfig(64, 32, stages=3, tma=True)],
            256: [DqConfig(64, 32, stages=3, tma=True)],
        },
        dk_dv={
            64: [
                DkDvConfig(64, 64, stages=3, tma=True, max_registers=168),
                DkDvConfig(128, 64, stages=2, tma=True, early_dp=True),
            ],
            96: [DkDvConfig(64, 64, stages=stages, tma=True, early_dp=True) for stages in (3, 2)],
            128: [
                DkDvConfig(64, 64, stages=2, tma=True, early_dp=True),
                DkDvConfig(64, 128, warps=8, stages=3, tma=True, early_dp=True),
            ],
            192: [DkDvConfig(32, 64, stages=3, tma=True, early_dp=True)],
            256: [DkDvConfig(32, 128, warps=8, stages=3, tma=True), DkDvConfig(32, 64, stages=3, tma=True)],
        },
        decode=[ForwardConfig(16, 64, stages=stages) for stages in (4, 3)],
        fallback_stages=2,
        has_tile_for_few_keys=True,
    ),
)

serve(
    "hopper",
    LinearAttentionTable(
        origin=_H100,
        chunk=64,
        prepare=(PrepareConfig(128, max_registers=168), PrepareConfig(64)),
        gradients=(GradientsConfig(64, 128), GradientsConfig(32, 128)),
        scan=RowsConfig(32, stages=3),
        widest_scan=(64, 32),
        state_per_thread=32,
    ),
)
