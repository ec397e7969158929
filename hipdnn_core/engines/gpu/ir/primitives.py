"""The operations of which expressions are made, and the types of their results. `codegen.render` spells them."""

from collections.abc import Sequence
from enum import Enum, auto

from ....graph.types import DataType


class Op(Enum):
    IDENTITY = auto()
    ADD = auto()
    SUB = auto()
    MUL = auto()
    NEG = auto()
    DIV = auto()
    """Of floats, and on some targets two units in the last place off."""
    DIV_RN = auto()
    """Of float32, correctly rounded."""
    INT_DIV = auto()
    INT_MOD = auto()
    DIVIDE = auto()
    """The graph's division, of any type: correctly rounded, since a floor may follow. An integer over 0 gives 0."""
    REMAINDER = auto()
    AND = auto()
    OR = auto()
    SHIFT_RIGHT = auto()
    LT = auto()
    LE = auto()
    GT = auto()
    GE = auto()
    EQ = auto()
    NE = auto()
    WHERE = auto()
    MAX = auto()
    MIN = auto()
    MAX_NAN = auto()
    """Like MIN_NAN, NaN if either operand is."""
    MIN_NAN = auto()
    ABS = auto()
    CEIL = auto()
    FLOOR = auto()
    SQRT = auto()
    RSQRT = auto()
    POW = auto()
    EXP = auto()
    EXP2 = auto()
    EXPM1 = auto()
    LOG = auto()
    SIN = auto()
    COS = auto()
    TAN = auto()
    TANH = auto()
    ROUGH_TANH = auto()
    """Of float32, good to 11 bits."""
    ERF = auto()
    NORMAL_CDF = auto()
    SIGMOID = auto()
    TIMES_SIGMOID = auto()
    """a * sigmoid(b), with one rounding less."""
    SIGMOID_SLOPE = auto()
    SWISH_SLOPE = auto()
    SOFTPLUS = auto()
    GELU_SLOPE = auto()
    GELU_TANH = auto()
    GELU_TANH_SLOPE = auto()
    ZEROS_LIKE = auto()
    MULTIPLE_OF = auto()
    """Its first operand, with the promise that the second divides it."""
    PHILOX_UNIFORM = auto()
    """Like PHILOX_NORMAL, of a seed, an offset and an index."""
    PHILOX_NORMAL = auto()
    PACK_BITS = auto()
    """The eight bytes of an INT64, each 0 or 1, as the bits of one."""
    PACK_NIBBLES = auto()
    """The low halves of the two bytes of a HALF, as one."""
    TUPLE = auto()
    ITEM = auto()


_FIXED_TYPES = {
    **dict.fromkeys((Op.LT, Op.LE, Op.GT, Op.GE, Op.EQ, Op.NE), DataType.BOOLEAN),
    **dict.fromkeys((Op.PHILOX_UNIFORM, Op.PHILOX_NORMAL, Op.TUPLE), DataType.FLOAT),
    **dict.fromkeys((Op.PACK_BITS, Op.PACK_NIBBLES), DataType.UINT8),
}
_MOVES = frozenset({Op.IDENTITY, Op.WHERE, Op.ZEROS_LIKE})
"""They compute nothing, so any type will do."""
_PROMOTION_ORDER = (DataType.BOOLEAN, DataType.INT32, DataType.INT64, DataType.FLOAT, DataType.DOUBLE)


def result_type(op: Op, types: Sequence[DataType]) -> DataType:
    """Arithmetic is in 32 or 64 bits only, in the widest of the operands' types."""
    if op in _FIXED_TYPES:
        return _FIXED_TYPES[op]
    if op in _MOVES and len(set(types)) == 1:
        return types[0]
    if narrow := [dtype.name for dtype in types if dtype not in _PROMOTION_ORDER]:
        raise TypeError(f"{op.name} takes 32 or 64 bits: convert its {narrow[0]} operand first")
    return max(types, key=_PROMOTION_ORDER.index)
