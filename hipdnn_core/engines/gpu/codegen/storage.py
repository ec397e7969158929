"""How kernels hold each type: in memory, and as a value. The functions return Triton source."""

from typing import NamedTuple

from ....graph.types import DataType
from ..ir.dtypes import FORMATS, holds


class Storage(NamedTuple):
    pointee: str
    """The type in memory, as a signature spells it."""
    carrier: str
    """The type of a value. Floats of 8 bits or fewer are carried as the float32 that they stand for."""


STORAGE = {
    DataType.DOUBLE: Storage("fp64", "tl.float64"),
    DataType.FLOAT: Storage("fp32", "tl.float32"),
    DataType.BFLOAT16: Storage("bf16", "tl.bfloat16"),
    DataType.HALF: Storage("fp16", "tl.float16"),
    DataType.INT64: Storage("i64", "tl.int64"),
    DataType.INT32: Storage("i32", "tl.int32"),
    DataType.INT8: Storage("i8", "tl.int8"),
    DataType.UINT8: Storage("u8", "tl.uint8"),
    DataType.INT4: Storage("u8", "tl.int8"),
    DataType.BOOLEAN: Storage("u8", "tl.int1"),
    **{dtype: Storage("u8", "tl.float32") for dtype, form in FORMATS.items() if form.narrow},
}
_NATIVE_POINTEES = {
    DataType.FP8_E4M3: "fp8e4nv",
    DataType.FP8_E5M2: "fp8e5",
    DataType.FP8_E4M3_FNUZ: "fp8e4b8",
    DataType.FP8_E5M2_FNUZ: "fp8e5b16",
}
_NARROW = {dtype: ", ".join(map(repr, form.narrow)) for dtype, form in FORMATS.items() if form.narrow}
"""The arguments that describe each format to `kernels.narrow`."""


def pointee(dtype: DataType, native: bool = False) -> str:
    """With `native`, fp8 is Triton's own type for it, and not a byte."""
    return _NATIVE_POINTEES[dtype] if native and dtype in _NATIVE_POINTEES else STORAGE[dtype].pointee


def convert(value: str, source: DataType, target: DataType) -> str:
    carrier, limits = STORAGE[target].carrier, FORMATS[target]
    if source.is_integer and target.is_integer:
        if target == DataType.BOOLEAN:
            return f"({value} != 0)"
        if not holds(target, source):
            value = f"tl.minimum(tl.maximum({value}.to(tl.int64), {limits.lowest}), {limits.largest})"
        return f"{value}.to({carrier})"
    if target == DataType.DOUBLE and source.is_integer:
        return f"{value}.to(tl.float64)"
    if source != DataType.DOUBLE or (not target.is_integer and target != DataType.HALF):
        value = f"{value}.to(tl.float32)"
    if target == DataType.BOOLEAN:
        return f"({value} != 0)"
    if target.is_integer:
        return f"functions.round_to_integer({value}, {limits.lowest}, {limits.largest}, {carrier})"
    return f"narrow.round_nearest({value}, {_NARROW[target]})" if target in _NARROW else f"{value}.to({carrier})"


def load(pointer: str, offset: str, mask: str, dtype: DataType, bits: int) -> str:
    """Zero bits where the mask is off."""
    if bits < 8:
        stored = f"narrow.load_bits({pointer}, {offset}, {mask}, {bits})"
    else:
        stored = f"tl.load({pointer} + ({offset}), {mask}, 0)"
    return decode(stored, dtype)


def decode(stored: str, dtype: DataType) -> str:
    """From what memory holds to a value."""
    if dtype == DataType.BOOLEAN:
        return f"({stored} != 0)"
    if dtype == DataType.INT4:
        return f"(({stored}.to(tl.int32) << 28) >> 28).to(tl.int8)"
    return f"narrow.decode({stored}, {_NARROW[dtype]})" if dtype in _NARROW else stored


def encode(value: str, dtype: DataType) -> str:
    """From a value to what memory holds."""
    if dtype in _NARROW:
        return f"narrow.encode({value}, {_NARROW[dtype]})"
    return f"{value}.to(tl.uint8)" if STORAGE[dtype].pointee == "u8" else value


def store(pointer: str, offset: str, value: str, mask: str, dtype: DataType, bits: int) -> str:
    if bits < 8:
        return f"narrow.store_bits({pointer}, {offset}, {encode(value, dtype)}, {mask}, {bits})"
    return f"tl.store({pointer} + ({offset}), {encode(value, dtype)}, {mask})"


def round_up(value: str, dtype: DataType) -> str:
    if dtype in _NARROW:
        return f"narrow.round_up({value}, {_NARROW[dtype]})"
    return f"narrow.round_up_to({value}, {FORMATS[dtype].largest}, {STORAGE[dtype].carrier})"
