"""How kernels hold each type: in memory, and as a value. The functions return Triton source."""

from dataclasses import dataclass

from ...graph.types import DataType


@dataclass(frozen=True)
class Storage:
    pointee: str
    """The type in memory, as a signature spells it."""
    carrier: str
    """The type of a value. Floats of 8 bits or fewer are carried as the float32 that they stand for."""
    significand: int
    """The bits of precision."""
    range: tuple[float, float]
    narrow: str = ""
    """The arguments that describe the format to `kernels.narrow`."""


def _whole(pointee: str, carrier: str, bits: int, signed: bool = True) -> Storage:
    return Storage(pointee, carrier, bits - signed, (-(2 ** (bits - 1)) * signed, 2 ** (bits - signed) - 1))


def _float(pointee: str, carrier: str, significand: int, largest: float, narrow: str = "") -> Storage:
    return Storage(pointee, carrier, significand, (-largest, largest), narrow)


def _narrow(exponent: int, mantissa: int, bias: int, largest: float, specials: str) -> Storage:
    return _float("u8", "tl.float32", mantissa + 1, largest, repr((exponent, mantissa, bias, largest, specials))[1:-1])


STORAGE = {
    DataType.DOUBLE: _float("fp64", "tl.float64", 53, 1.79e308),
    DataType.FLOAT: _float("fp32", "tl.float32", 24, (2 - 2**-23) * 2.0**127),
    DataType.BFLOAT16: _float("bf16", "tl.bfloat16", 8, (2 - 2**-7) * 2.0**127),
    DataType.HALF: _float("fp16", "tl.float16", 11, 65504.0),
    DataType.FP8_E4M3: _narrow(4, 3, 7, 448.0, "nan"),
    DataType.FP8_E5M2: _narrow(5, 2, 15, 57344.0, "ieee"),
    DataType.FP8_E4M3_FNUZ: _narrow(4, 3, 8, 240.0, "fnuz"),
    DataType.FP8_E5M2_FNUZ: _narrow(5, 2, 16, 57344.0, "fnuz"),
    DataType.FP8_E8M0: _narrow(8, 0, 127, 2.0**127, "power"),
    DataType.FP4_E2M1: _narrow(2, 1, 1, 6.0, "none"),
    DataType.INT64: _whole("i64", "tl.int64", 64),
    DataType.INT32: _whole("i32", "tl.int32", 32),
    DataType.INT8: _whole("i8", "tl.int8", 8),
    DataType.UINT8: _whole("u8", "tl.uint8", 8, signed=False),
    DataType.INT4: _whole("u8", "tl.int8", 4),
    DataType.BOOLEAN: _whole("u8", "tl.int1", 1, signed=False),
}
NATIVE_FP8 = {
    DataType.FP8_E4M3: "fp8e4nv",
    DataType.FP8_E5M2: "fp8e5",
    DataType.FP8_E4M3_FNUZ: "fp8e4b8",
    DataType.FP8_E5M2_FNUZ: "fp8e5b16",
}
"""For operands of the matrix units, on the targets that have them."""


def holds(wide: DataType, narrow: DataType) -> bool:
    """Whether every value of one type is a value of the other."""
    outer, inner = STORAGE[wide], STORAGE[narrow]
    if wide == narrow or outer.narrow or (wide.is_integer and not narrow.is_integer):
        return wide == narrow
    covers = outer.range[0] <= inner.range[0] and inner.range[1] <= outer.range[1]
    return covers and inner.significand <= outer.significand


def convert(value: str, source: DataType, target: DataType) -> str:
    """Rounds as the reference engine does: to the nearest, ties to even, saturating in integers and narrow floats."""
    to = STORAGE[target]
    if source.is_integer and target.is_integer:
        if target == DataType.BOOLEAN:
            return f"({value} != 0)"
        if not holds(target, source):
            value = f"tl.minimum(tl.maximum({value}.to(tl.int64), {to.range[0]}), {to.range[1]})"
        return f"{value}.to({to.carrier})"
    if target == DataType.DOUBLE and source.is_integer:
        return f"{value}.to(tl.float64)"
    if source != DataType.DOUBLE or (not target.is_integer and target != DataType.HALF):
        value = f"{value}.to(tl.float32)"
    if target == DataType.BOOLEAN:
        return f"({value} != 0)"
    if target.is_integer:
        return f"functions.round_to_integer({value}, {to.range[0]}, {to.range[1]}, {to.carrier})"
    return f"narrow.round_nearest({value}, {to.narrow})" if to.narrow else f"{value}.to({to.carrier})"


def load(pointer: str, offset: str, mask: str, dtype: DataType, bits: int) -> str:
    """Zero bits where the mask is off."""
    if bits < 8:
        stored = f"narrow.load_bits({pointer}, {offset}, {mask}, {bits})"
    else:
        stored = f"tl.load({pointer} + ({offset}), {mask}, 0)"
    if dtype == DataType.BOOLEAN:
        return f"({stored} != 0)"
    if dtype == DataType.INT4:
        return f"(({stored}.to(tl.int32) << 28) >> 28).to(tl.int8)"
    return f"narrow.decode({stored}, {STORAGE[dtype].narrow})" if STORAGE[dtype].narrow else stored


def encode(value: str, dtype: DataType) -> str:
    """From a value to what memory holds."""
    if STORAGE[dtype].narrow:
        return f"narrow.encode({value}, {STORAGE[dtype].narrow})"
    return f"{value}.to(tl.uint8)" if STORAGE[dtype].pointee == "u8" else value


def store(pointer: str, offset: str, value: str, mask: str, dtype: DataType, bits: int) -> str:
    if bits < 8:
        return f"narrow.store_bits({pointer}, {offset}, {encode(value, dtype)}, {mask}, {bits})"
    return f"tl.store({pointer} + ({offset}), {encode(value, dtype)}, {mask})"


def round_up(value: str, dtype: DataType) -> str:
    """From a float32 that is not negative to the type's next value or else its largest, as a float32."""
    if STORAGE[dtype].narrow:
        return f"narrow.round_up({value}, {STORAGE[dtype].narrow})"
    return f"narrow.round_up_to({value}, {STORAGE[dtype].range[1]}, {STORAGE[dtype].carrier})"
