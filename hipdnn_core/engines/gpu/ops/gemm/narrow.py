"""Finds packed and block-scaled data in an operand's expression, so that a kernel can load it in bulk."""

from dataclasses import replace
from typing import NamedTuple

from .....graph.types import DataType
from ...ir.expressions import Apply, Cast, Decode, Expr, Iota, Literal, Load, Truncate, load, where
from ...ir.primitives import Op

MX_BLOCK = 32
MX_FORMATS = {DataType.FP4_E2M1: "e2m1", DataType.FP8_E4M3: "e4m3", DataType.FP8_E5M2: "e5m2"}
FNUZ_GAIN = 4.0
"""What a product of two operands `as_fnuz_codes` must be multiplied by."""

_SIGN, _MAGNITUDE = 0x80, 0x7F


class BlockScales(NamedTuple):
    values: Load
    """Its index along K counts blocks."""
    block: int


class Mx(NamedTuple):
    """OCP microscaling: narrow floats, and a power of two for every 32 along K."""

    dtype: DataType
    codes: Expr
    scales: Expr


def as_bytes(value: Load) -> Load:
    """The codes of an 8-bit load."""
    return replace(value, dtype=DataType.UINT8, source=replace(value.source, dtype=DataType.UINT8))


def as_fnuz_codes(e4m3: Load) -> Expr:
    """The codes of E4M3 FNUZ for half of each value. They are E4M3's own, but for minus zero and the two NaNs."""
    code = as_bytes(e4m3).to(DataType.INT32)
    fnuz = where((code & _MAGNITUDE).equals(_MAGNITUDE), _SIGN, where(code.equals(_SIGN), 0, code))
    return Truncate(DataType.UINT8, (fnuz,))


def packed_bytes(value: Expr, k_axis: int, k: int) -> Expr | None:
    """If it is a load of 4-bit elements whose rows along K are whole bytes, the load of those bytes."""
    view = value.view
    if view is None or view.bits != 4 or k % 2 or view.offset % 2:
        return None
    dims, strides = list(view.dims), list(view.strides)
    if len(dims) < -k_axis or dims[k_axis] != k or strides[k_axis] != 1:
        return None
    dims[k_axis], strides[k_axis] = k // 2, 2
    if any(stride % 2 for count, stride in zip(dims, strides) if count != 1):
        return None
    halved = tuple(stride // 2 for stride in strides)
    return load(replace(view, dims=tuple(dims), strides=halved, offset=view.offset // 2, dtype=DataType.UINT8, bits=8))


def decoded(code: Expr, dtype: DataType) -> Expr:
    """The value of a 4-bit code. An integer stays 32 bits wide, from which floats are converted fastest."""
    return code * 2**28 >> 28 if dtype.is_integer else Decode(dtype, (code,))


def block_scales(value: Expr, k_axis: int) -> BlockScales | None:
    """If it is a gather that depends on k only through k // block, with a power of two as the block."""
    if not isinstance(value, Load) or _moves_along(value, k_axis):
        return None
    indices = [each for each in value.subexpressions if _moves_along(each, k_axis)]
    if len(indices) != 1 or not isinstance(index := indices[0], Iota) or index.source.offset:
        return None
    steps = index.source.broadcast_to(index.source.dims).strides
    users = [each for each in value.subexpressions if index in each.operands]
    if steps[k_axis] != 1 or steps.count(0) != len(steps) - 1 or len(users) != 1:
        return None
    match users[0]:
        case Apply(op=Op.INT_DIV, operands=(_, Literal(value=int(block)))) if block > 1 and block.bit_count() == 1:
            per_block = value.substituted({users[0]: index})
            assert isinstance(per_block, Load)
            return BlockScales(per_block, block)
    return None


def as_mx(value: Expr, k_axis: int, k: int) -> Mx | None:
    """If it is the product of such codes and scales, in a type that holds it."""
    while isinstance(value, Cast) and value.dtype in (DataType.FLOAT, DataType.BFLOAT16):
        value = value.operands[0]
    if not (isinstance(value, Apply) and value.op is Op.MUL):
        return None
    data, scale = (operand.narrowest for operand in value.operands)
    scales = block_scales(scale, k_axis)
    if not (scales and scales.block == MX_BLOCK and scale.dtype == DataType.FP8_E8M0):
        return None
    if not (isinstance(data, Load) and data.view and data.dtype in MX_FORMATS):
        return None
    codes = as_bytes(data) if data.dtype.bits == 8 else packed_bytes(data, k_axis, k)
    return Mx(data.dtype, codes, as_bytes(scales.values)) if codes else None


def _moves_along(leaf: Expr, axis: int) -> bool:
    if not isinstance(leaf, Load | Iota) or len(leaf.source.dims) < -axis:
        return False
    return leaf.source.dims[axis] != 1 and leaf.source.strides[axis] != 0
