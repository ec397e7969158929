"""The rates and capacities of a compute unit. On RDNA that means a pair of them, which share four SIMDs and an LDS."""

from dataclasses import dataclass, replace

from ...graph.errors import unsupported
from ...runtime.targets import KIB

SIMDS = 4

# These three are judgments, not published figures.
LDS_LATENCY = 64
CACHE_HIT_LATENCY = 300
LOADED_BYTES_PER_CYCLE = 64
"""For waves of 64 lanes. RDNA's pair of compute units loads twice as much."""


@dataclass(frozen=True)
class Chip:
    registers: int
    """Vector registers of a SIMD, for each lane."""
    register_granule: int
    most_waves: int
    matrix_rate: int
    """The 16-bit multiply-adds of a SIMD in one cycle."""
    issue_cycles: int
    """Of a plain instruction."""
    transcendental_cycles: int
    matrix_issue_cycles: int | None
    """For how long a matrix instruction keeps vector ones waiting. None where the two never overlap."""
    lds_bytes: int
    lds_bytes_per_cycle: int
    doubles_at_8_bits: bool


_GFX90A = Chip(
    registers=512,
    register_granule=8,
    most_waves=8,
    matrix_rate=128,
    issue_cycles=4,
    transcendental_cycles=16,
    matrix_issue_cycles=4,
    lds_bytes=64 * KIB,
    lds_bytes_per_cycle=128,
    doubles_at_8_bits=False,
)
_GFX942 = replace(_GFX90A, matrix_rate=256, doubles_at_8_bits=True)
_GFX1100 = Chip(
    registers=1536,
    register_granule=24,
    most_waves=16,
    matrix_rate=128,
    issue_cycles=1,
    transcendental_cycles=4,
    matrix_issue_cycles=None,
    lds_bytes=128 * KIB,
    lds_bytes_per_cycle=256,
    doubles_at_8_bits=False,
)
CHIPS = {
    "gfx90a": _GFX90A,
    "gfx942": _GFX942,
    "gfx950": replace(
        _GFX942,
        matrix_rate=512,
        transcendental_cycles=8,
        matrix_issue_cycles=8,
        lds_bytes=160 * KIB,
        lds_bytes_per_cycle=256,
    ),
    "gfx1100": _GFX1100,
    "gfx1201": replace(_GFX1100, matrix_rate=256, doubles_at_8_bits=True),
}


def chip_of(arch: str) -> Chip:
    if arch not in CHIPS:
        raise unsupported(f"there is no model of {arch}'s loops; there is one for {', '.join(CHIPS)}")
    return CHIPS[arch]
