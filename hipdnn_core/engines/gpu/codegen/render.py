"""How Triton spells the operations of expressions. The source may call `tl` and the modules of `codegen.kernels`."""

import math
from collections.abc import Sequence

from ..ir.expressions import Apply, Cast, Constant, Decode, Expr, RoundUp, Truncate
from ..ir.primitives import Op
from . import storage

TRITON = {
    Op.IDENTITY: "{0}",
    Op.ADD: "{0} + {1}",
    Op.SUB: "{0} - {1}",
    Op.MUL: "{0} * {1}",
    Op.NEG: "-{0}",
    Op.DIV: "{0} / {1}",
    Op.DIV_RN: "tl.div_rn({0}, {1})",
    Op.INT_DIV: "{0} // {1}",
    Op.INT_MOD: "{0} % {1}",
    Op.DIVIDE: "functions.divide({0}, {1})",
    Op.REMAINDER: "functions.remainder({0}, {1})",
    Op.AND: "{0} & {1}",
    Op.OR: "{0} | {1}",
    Op.SHIFT_RIGHT: "{0} >> {1}",
    Op.LT: "{0} < {1}",
    Op.LE: "{0} <= {1}",
    Op.GT: "{0} > {1}",
    Op.GE: "{0} >= {1}",
    Op.EQ: "{0} == {1}",
    Op.NE: "{0} != {1}",
    Op.WHERE: "tl.where({0}, {1}, {2})",
    Op.MAX: "tl.maximum({0}, {1})",
    Op.MIN: "tl.minimum({0}, {1})",
    Op.MAX_NAN: "functions.maximum({0}, {1})",
    Op.MIN_NAN: "functions.minimum({0}, {1})",
    Op.ABS: "tl.abs({0})",
    Op.CEIL: "tl.ceil({0})",
    Op.FLOOR: "tl.floor({0})",
    Op.SQRT: "functions.square_root({0})",
    Op.RSQRT: "functions.rsqrt({0})",
    Op.POW: "functions.power({0}, {1})",
    Op.EXP: "tl.exp({0})",
    Op.EXP2: "tl.exp2({0})",
    Op.EXPM1: "functions.expm1({0})",
    Op.LOG: "tl.log({0})",
    Op.SIN: "tl.sin({0})",
    Op.COS: "tl.cos({0})",
    Op.TAN: "functions.tan({0})",
    Op.TANH: "functions.tanh({0})",
    Op.ROUGH_TANH: "functions.rough_tanh({0})",
    Op.ERF: "tl.erf({0})",
    Op.NORMAL_CDF: "functions.normal_cdf({0})",
    Op.SIGMOID: "functions.sigmoid({0})",
    Op.TIMES_SIGMOID: "functions.times_sigmoid({0}, {1})",
    Op.SIGMOID_SLOPE: "functions.sigmoid_slope({0})",
    Op.SWISH_SLOPE: "functions.swish_slope({0})",
    Op.SOFTPLUS: "functions.softplus({0})",
    Op.GELU_SLOPE: "functions.gelu_slope({0})",
    Op.GELU_TANH: "functions.gelu_tanh({0})",
    Op.GELU_TANH_SLOPE: "functions.gelu_tanh_slope({0})",
    Op.ZEROS_LIKE: "tl.zeros_like({0})",
    Op.MULTIPLE_OF: "tl.multiple_of({0}, {1})",
    Op.PHILOX_UNIFORM: "philox.uniform({0}, {1}, {2})",
    Op.PHILOX_NORMAL: "philox.normal({0}, {1}, {2})",
    Op.PACK_BITS: "({0} * 0x0102040810204080 >> 56).to(tl.uint8)",
    Op.PACK_NIBBLES: "narrow.pack_halves({0}.to(tl.int16, bitcast=True))",
    Op.TUPLE: "({every},)",
    Op.ITEM: "{0}[{1}]",
}


def literal(value: float) -> str:
    """A number as source."""
    return repr(value) if math.isfinite(value) else f'float("{value}")'


def operation(value: Expr, operands: Sequence[str]) -> str:
    """The source of an expression that touches neither memory nor arguments, given its operands' names."""
    carrier = storage.STORAGE[value.dtype].carrier
    match value:
        case Constant():
            return f"tl.full((), {literal(value.value)}, {carrier})"
        case Cast():
            return storage.convert(operands[0], value.operands[0].dtype, value.dtype)
        case Decode():
            return storage.decode(operands[0], value.dtype)
        case Truncate():
            return f"{operands[0]}.to({carrier})"
        case RoundUp():
            return storage.round_up(operands[0], value.within)
    assert isinstance(value, Apply), value
    return TRITON[value.op].format(*operands, every=", ".join(operands))
