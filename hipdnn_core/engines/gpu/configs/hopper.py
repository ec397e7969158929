"""NVIDIA Hopper: sm_90."""

from .elementwise import ElementwiseTable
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
