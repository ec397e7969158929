"""AMD Radeon: gfx11 (RDNA 3) and gfx12 (RDNA 4)."""

from .elementwise import ElementwiseTable
from .reduce import ReductionTable
from .tables import Borrowed, serve

_FROM_HOPPER = Borrowed("the H100's, cut down until they compile without spills")

serve("rdna", ElementwiseTable(origin=_FROM_HOPPER, threads=256))
serve("rdna", ReductionTable(origin=_FROM_HOPPER, row_registers=20480, resident_threads=1024, fewest_threads=256))
