"""AMD GPUs as HIP describes them, written down apart from the product's own table."""

from typing import NamedTuple


class Card(NamedTuple):
    arch: str
    compute_units: int
    wave_size: int
    lds: int = 65536


CARDS = {
    "gfx90a": Card("gfx90a:sramecc+:xnack-", 104, 64),
    "gfx942": Card("gfx942:sramecc+:xnack-", 304, 64),
    "gfx942-partition": Card("gfx942:sramecc+:xnack-", 38, 64),
    "gfx950": Card("gfx950:sramecc+:xnack-", 256, 64, 163840),
    "gfx1030": Card("gfx1030", 40, 32),
    "gfx1100": Card("gfx1100", 48, 32),
    "gfx1151": Card("gfx1151", 20, 32),
    "gfx1201": Card("gfx1201", 32, 32),
}
