"""The values that each data type can hold."""

from dataclasses import dataclass
from typing import NamedTuple

from ....graph.types import DataType


class NarrowFormat(NamedTuple):
    """A float of 8 bits or fewer, as `codegen.kernels.narrow` takes it."""

    exponent_bits: int
    mantissa_bits: int
    bias: int
    largest: float
    specials: str


@dataclass(frozen=True)
class Format:
    significand: int
    """The bits of precision."""
    lowest: float
    largest: float
    narrow: NarrowFormat | None = None


def _integer(bits: int, signed: bool = True) -> Format:
    return Format(bits - signed, -(2 ** (bits - 1)) * signed, 2 ** (bits - signed) - 1)


def _float(significand: int, largest: float) -> Format:
    return Format(significand, -largest, largest)


def _narrow(exponent: int, mantissa: int, bias: int, largest: float, specials: str) -> Format:
    return Format(mantissa + 1, -largest, largest, NarrowFormat(exponent, mantissa, bias, largest, specials))


FORMATS = {
    DataType.DOUBLE: _float(53, 1.79e308),
    DataType.FLOAT: _float(24, (2 - 2**-23) * 2.0**127),
    DataType.BFLOAT16: _float(8, (2 - 2**-7) * 2.0**127),
    DataType.HALF: _float(11, 65504.0),
    DataType.FP8_E4M3: _narrow(4, 3, 7, 448.0, "nan"),
    DataType.FP8_E5M2: _narrow(5, 2, 15, 57344.0, "ieee"),
    DataType.FP8_E4M3_FNUZ: _narrow(4, 3, 8, 240.0, "fnuz"),
    DataType.FP8_E5M2_FNUZ: _narrow(5, 2, 16, 57344.0, "fnuz"),
    DataType.FP8_E8M0: _narrow(8, 0, 127, 2.0**127, "power"),
    DataType.FP4_E2M1: _narrow(2, 1, 1, 6.0, "none"),
    DataType.INT64: _integer(64),
    DataType.INT32: _integer(32),
    DataType.INT8: _integer(8),
    DataType.UINT8: _integer(8, signed=False),
    DataType.INT4: _integer(4),
    DataType.BOOLEAN: _integer(1, signed=False),
}
OCP_FP8 = frozenset({DataType.FP8_E4M3, DataType.FP8_E5M2})
FNUZ_FP8 = frozenset({DataType.FP8_E4M3_FNUZ, DataType.FP8_E5M2_FNUZ})
NATIVE_FP8 = OCP_FP8 | FNUZ_FP8
"""The fp8 types that matrix units take as they are, on the targets that have them."""


def holds(wide: DataType, narrow: DataType) -> bool:
    """Whether every value of one type is a value of the other."""
    outer, inner = FORMATS[wide], FORMATS[narrow]
    if wide == narrow or outer.narrow or (wide.is_integer and not narrow.is_integer):
        return wide == narrow
    covers = outer.lowest <= inner.lowest and inner.largest <= outer.largest
    return covers and inner.significand <= outer.significand
