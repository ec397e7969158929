"""Any other GPU: small tiles that fit anywhere."""

from .elementwise import ElementwiseTable
from .reduce import ReductionTable
from .tables import Borrowed, serve

_SMALLEST = Borrowed("the smallest of the other families")

serve("generic", ElementwiseTable(origin=_SMALLEST, threads=128))
serve("generic", ReductionTable(origin=_SMALLEST, row_registers=20480, resident_threads=512))
