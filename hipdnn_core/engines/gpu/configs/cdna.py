"""AMD Instinct: gfx90a (MI200), gfx942 (MI300) and gfx950 (MI350)."""

from .elementwise import ElementwiseTable
from .reduce import ReductionTable
from .tables import Borrowed, serve

_FROM_HOPPER = Borrowed("the H100's, cut down until they compile without spills")

serve("cdna", ElementwiseTable(origin=_FROM_HOPPER, threads=256))
serve("cdna", ReductionTable(origin=_FROM_HOPPER, row_registers=40960, resident_threads=1024, fewest_threads=256))
