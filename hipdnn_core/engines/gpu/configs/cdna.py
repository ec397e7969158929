"""AMD Instinct: gfx90a (MI200), gfx942 (MI300) and gfx950 (MI350)."""

from dataclasses import replace

from .attention import AttentionTable, DkDvConfig, DqConfig, ForwardConfig
from .conv import C, ConvConfig, ConvTable, Costed, Rates, WgradConfig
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
_SMALL_TILES = (
    Tile(128, 128, 128, 4, 2, speed=0.72),
    Tile(128, 64, 128, 4, 2),
    Tile(64, 64, 256, 4, 2),
    Tile(64, 16, 256, 4, 2),
    Tile(32, 64, 256, 4, 2),
    Tile(16, 64, 256, 4, 2),
)
_TILES = (Tile(256, 256, 128, 8, 2), Tile(256, 128, 128, 8, 2, speed=0.87), *_SMALL_TILES)
_MI200 = MmaTable(
    origin=_FROM_AITER, tiles=_TILES, mfma_size=16, multiplies=512, load_cycles=1500, cache_bytes=32, memory_bytes=7.5
)
_MI300 = replace(
    _MI200,
    tiles=(*_TILES, Tile(16, 16, 512, 4, 2)),
    byte_tiles=_TILES[1:],  # Triton has no ping-pong schedule for 256 x 256 of them
    multiplies=1024,
    memory_bytes=6.5,
)
_MI350 = replace(
    _MI200,
    tiles=(*_TILES, Tile(32, 32, 512, 4, 3), Tile(16, 16, 512, 4, 3)),  # its LDS has room for a third stage
    # The scales take registers and two more barriers, so two small programs do better than one large one.
    mx_tiles=(Tile(128, 128, 128, 4, 2), Tile(64, 64, 128, 4, 2), Tile(32, 64, 256, 4, 2), Tile(16, 64, 256, 4, 2)),
    multiplies=2048,
    memory_bytes=10.5,
)
serve("gfx90a", _MI200)
serve("cdna", _MI300)
serve("gfx950", _MI350)
serve("cdna", MoeTable(origin=_FROM_AITER, largest_tile=256 * 256))

_ATTENTION = AttentionTable(
    origin=_FROM_AITER,
    forward={
        64: [ForwardConfig(128, 64, mfma_size=32, waves_per_eu=3), ForwardConfig(64, 64)],
        128: [ForwardConfig(128, 64, mfma_size=32, waves_per_eu=2), ForwardConfig(64, 64)],
        256: [ForwardConfig(64, 32, waves_per_eu=2)],
    },
    dq={128: [DqConfig(128, 32, waves_per_eu=2), DqConfig(64, 32)], 256: [DqConfig(64, 16)]},
    dk_dv={128: [DkDvConfig(32, 64, waves_per_eu=2), DkDvConfig(32, 128)], 256: [DkDvConfig(16, 64, waves_per_eu=2)]},
    decode=[ForwardConfig(16, 64, stages=stages, mfma_size=16) for stages in (1, 2)],
    decode_programs=4,
    common={"mfma_size": 16, "branchless": True, "half_up": True},
)
serve("cdna", _ATTENTION)
serve(
    "gfx90a",
    replace(
        _ATTENTION,
        forward={**_ATTENTION.forward, 256: [ForwardConfig(64, 16, waves_per_eu=2)]},
        dk_dv={96: _ATTENTION.dk_dv[128], 256: _ATTENTION.dk_dv[256]},
        forward_for={"fp8": {128: [ForwardConfig(128, 32, mfma_size=32, waves_per_eu=2)]}},
    ),
)
serve("gfx950", replace(_ATTENTION, common={**_ATTENTION.common, "half_up": False}))

serve(
    "cdna",
    LinearAttentionTable(
        origin=_FROM_HOPPER,
        chunk=32,
        prepare=(PrepareConfig(128, mfma_size=16), PrepareConfig(64, mfma_size=16)),
        gradients=(GradientsConfig(64, 32, mfma_size=16), GradientsConfig(64, 32, mfma_size=16)),
        scan=RowsConfig(32, stages=2, mfma_size=16),
        widest_scan=(64, 64),
        state_per_thread=16,
    ),
)

_CACHE_BYTES_PER_CYCLE = 32
"""What a compute unit is taken to get from L2 while all others load too. Replay knows no such limit."""
_INFINITY_CACHE_PARTIALS = 2**25
"""Half of its 256 MiB."""
_CONV_RATES = Rates(partials_per_cycle=1.5, lone_slowdown=1.5)
_CHIPS = "gfx90a", "gfx942", "gfx950"
_FPROP_STEPS = {  # for each tile, the cycles of a step on each of _CHIPS
    (256, 256): (9600, 4210, 3140),
    (128, 256): (5140, 2190, 1740),
    (256, 128): (5040, 2320, 1870),
    (128, 128): (2250, 1150, 900),
    (128, 64): (1320, 640, 610),
    (64, 128): (1320, 640, 610),
    (128, 32): (770, 480, 530),
}
_WGRAD_STEPS = {
    (256, 256): (10340, 4670, 3240),
    (256, 128): (5950, 2360, 1940),
    (128, 128): (2530, 1430, 1070),
    (128, 64): (1400, 800, 670),
    (64, 128): (1470, 880, 750),
    (64, 64): (910, 480, 490),
    (32, 128): (940, 610, 530),
}


def _conv_tiles(kind: type[C], steps: dict[tuple[int, int], tuple[int, int, int]], chip: int) -> list[Costed[C]]:
    """Each SIMD has two waves. Told so, the compiler keeps accumulators out of the AGPRs, between which it copies."""
    rows = []
    for (m, n), cycles in steps.items():
        resident = 1 if m * n > 128 * 128 else 2
        config = kind(m, n, 64, warps=8 // resident, stages=2, mfma_size=16, waves_per_eu=2 if resident == 2 else 0)
        rows.append(Costed(config, max(cycles[chip], (m + n) * 128 // _CACHE_BYTES_PER_CYCLE), m * n // 8, resident))
    return rows


for _at, _chip in enumerate(_CHIPS):
    serve(
        _chip,
        ConvTable(
            origin=Borrowed("AITER's GEMM tiles, at the cycles that `cudnn-compat loops` replays for a 3 x 3 filter"),
            fprop=_conv_tiles(ConvConfig, _FPROP_STEPS, _at),
            wgrad=_conv_tiles(WgradConfig, _WGRAD_STEPS, _at),
            rates=_CONV_RATES if _chip == "gfx90a" else _CONV_RATES._replace(cached_partials=_INFINITY_CACHE_PARTIALS),
        ),
    )
