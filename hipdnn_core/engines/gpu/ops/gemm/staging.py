"""When an operand is first copied to the workspace for fast loads, and how it lies there."""

from collections.abc import Sequence

from .....graph.layout import Shape, packed_strides
from .....graph.types import DataType
from ...ir.scalars import cdiv

WORTH_A_COPY = 256
"""An operand is staged if each of its elements takes part in more multiplications than this."""


def padded_strides(dims: Sequence[int], axis: int, dtype: DataType, multiple: int) -> Shape:
    """Row-major but for one axis, which is innermost and padded to a multiple of that many bytes."""
    unit = 8 * multiple // dtype.bits
    padded = [cdiv(max(count, 1), unit) * unit if at == axis else count for at, count in enumerate(dims)]
    return packed_strides(padded, [*(at for at in range(len(dims)) if at != axis), axis])
