"""Element-by-element ops, with NumPy's broadcasting."""

import math
from enum import IntEnum

from ..graph.errors import not_set
from ..graph.layout import broadcast_dims, broadcasts_to, packed_strides, repeats_elements, stride_order
from ..graph.node import Api, Attr, Node
from ..graph.types import DataType
from .declaration import declare


class PointwiseMode(IntEnum):
    NOT_SET = 0
    ABS = 1
    ADD = 2
    ADD_SQUARE = 3
    BINARY_SELECT = 4
    CEIL = 5
    CMP_EQ = 6
    CMP_GE = 7
    CMP_GT = 8
    CMP_LE = 9
    CMP_LT = 10
    CMP_NEQ = 11
    DIV = 12
    ELU_BWD = 13
    ELU_FWD = 14
    ERF = 15
    EXP = 16
    FLOOR = 17
    GELU_APPROX_TANH_BWD = 18
    GELU_APPROX_TANH_FWD = 19
    GELU_BWD = 20
    GELU_FWD = 21
    GEN_INDEX = 22
    IDENTITY = 23
    LOG = 24
    LOGICAL_AND = 25
    LOGICAL_NOT = 26
    LOGICAL_OR = 27
    MAX = 28
    MIN = 29
    MUL = 30
    NEG = 31
    RECIPROCAL = 32
    RELU_BWD = 33
    RELU_FWD = 34
    RSQRT = 35
    SIGMOID_BWD = 36
    SIGMOID_FWD = 37
    SIN = 38
    SOFTPLUS_BWD = 39
    SOFTPLUS_FWD = 40
    SQRT = 41
    SUB = 42
    SWISH_BWD = 43
    SWISH_FWD = 44
    TAN = 45
    TANH_BWD = 46
    TANH_FWD = 47
    MOD = 48
    POW = 49
    COS = 50


def _modes(names: str) -> frozenset[PointwiseMode]:
    return frozenset(PointwiseMode[name] for name in names.split())


COMPARISONS = _modes("CMP_EQ CMP_NEQ CMP_GE CMP_GT CMP_LE CMP_LT")
LOGICAL = _modes("LOGICAL_AND LOGICAL_OR LOGICAL_NOT")
_BINARY = (
    COMPARISONS
    | _modes("ADD ADD_SQUARE SUB MUL DIV MOD POW MAX MIN LOGICAL_AND LOGICAL_OR")
    | {mode for mode in PointwiseMode if mode.name.endswith("_BWD")}
)
_ROUNDING_FREE = COMPARISONS | _modes("IDENTITY BINARY_SELECT MAX MIN")
_INTEGER_ARITHMETIC = _modes("ADD ADD_SQUARE SUB MUL DIV MOD NEG ABS")


def operand_ports(mode: PointwiseMode) -> tuple[str, ...]:
    """A backward mode takes (gradient, forward input); BINARY_SELECT takes (if true, if false, condition)."""
    return ("in_0", "in_1", "in_2")[: 3 if mode == PointwiseMode.BINARY_SELECT else 2 if mode in _BINARY else 1]


def working_type(node: Node) -> DataType:
    """The type that operands are converted to before the op. Narrower compute types are worked in 32 bits."""
    mode = node.attr("operation")
    if mode in LOGICAL:
        return DataType.BOOLEAN
    types = [node[port].dtype for port in operand_ports(mode)[:2]]
    if all(dtype.is_integer for dtype in types) and (
        mode in _ROUNDING_FREE or (mode in _INTEGER_ARITHMETIC and node.compute_type.is_integer)
    ):
        return DataType.INT64 if DataType.INT64 in (*types, node.compute_type) else DataType.INT32
    if node.compute_type == DataType.DOUBLE or (mode in _ROUNDING_FREE and DataType.DOUBLE in types):
        return DataType.DOUBLE
    return DataType.FLOAT


@declare(
    "in_0 in_1? in_2?",
    "out_0",
    api=Api(
        takes="in_0 in_1? in_2?",
        aliases={"mode": "operation", "input_0": "in_0", "input_1": "in_1", "input_2": "in_2", "output_0": "out_0"},
    ),
    operation=Attr(PointwiseMode, required=True),
    relu_lower_clip=Attr(float),
    relu_upper_clip=Attr(float),
    relu_lower_clip_slope=Attr(float),
    relu_excludes_upper_clip=Attr(bool, False),
    axis=Attr(int),
    swish_beta=Attr(float, 1.0),
    elu_alpha=Attr(float, 1.0),
    softplus_beta=Attr(float, 1.0),
)
def pointwise(node: Node) -> None:
    mode, out = node.attr("operation"), node["out_0"]
    if mode == PointwiseMode.NOT_SET:
        raise not_set(f"{node}: the mode is not set")
    if mode != PointwiseMode.RELU_BWD or node.attr("relu_upper_clip") in (None, math.inf):
        node.options.pop("relu_excludes_upper_clip", None)  # it changes nothing, so it stays out of keys and files
    ports = operand_ports(mode)
    if missing := [port for port in ports if port not in node]:
        raise not_set(f"{node}: {mode.name} needs input {missing[0]}")
    if len(node.inputs) > len(ports):
        raise node.invalid(f"{mode.name} takes {len(ports)} input(s), but got {len(node.inputs)}")
    operands = [node[port] for port in ports]
    dims = broadcast_dims(tensor.dims for tensor in operands)
    if dims is None:
        raise node.invalid(f"{' and '.join(map(str, operands))} do not broadcast: each dim must be equal or 1")
    if out.dims and broadcasts_to(dims, out.dims):
        dims = out.dims
    if mode == PointwiseMode.GEN_INDEX and node.attr("axis") not in range(len(dims)):
        raise node.invalid(f"axis {node.attr('axis')} is not an axis of {operands[0]}")
    if mode in (PointwiseMode.SOFTPLUS_FWD, PointwiseMode.SOFTPLUS_BWD) and not node.attr("softplus_beta"):
        raise node.invalid("softplus_beta must not be 0")

    alike = [t.strides for t in operands if t.dims == dims and not repeats_elements(t.dims, t.strides)]
    first = operands[0]
    follows_first = out.is_virtual and len(first.dims) == len(dims)
    order = stride_order(first.dims, first.strides) if follows_first else None
    node.produce("out_0", dims, alike[0] if alike else packed_strides(dims, order))
