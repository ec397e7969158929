"""Pointwise ops. One row holds a group of modes, each with an output of its own."""

from ...graph.types import DataType
from .table import FLOATS, Builder, case

DIMS = (2, 5, 3, 24)
WITH_DOUBLE = (*FLOATS, DataType.DOUBLE)
ACTIVATIONS = ("relu", "tanh", "sigmoid", "elu", "gelu", "gelu_approx_tanh", "softplus", "swish")
_CLIPPED = {"relu_lower_clip_slope": 0.25, "relu_lower_clip": -0.5, "relu_upper_clip": 1.0}


@case("pointwise", WITH_DOUBLE)
def unary(c: Builder) -> None:
    x = c.input(DIMS)
    for method in ("identity", "neg", "abs", "ceil", "floor", "exp", "erf", "sin", "cos", "tan", "reciprocal"):
        c.output(getattr(c.graph, method)(x), DIMS)


@case("pointwise", WITH_DOUBLE)
def positive_only(c: Builder) -> None:
    x = c.input(DIMS, values=c.random.uniform(0.1, 4, DIMS))
    for method in ("log", "sqrt", "rsqrt"):
        c.output(getattr(c.graph, method)(x), DIMS)
    c.output(c.graph.pow(x, c.input(DIMS)), DIMS)


@case("pointwise", WITH_DOUBLE)
def binary_broadcast(c: Builder) -> None:
    a, b = c.input((2, 5, 1, 24)), c.input((1, 5, 3, 1))
    for method in ("add", "sub", "mul", "div", "mod", "min", "max", "add_square"):
        c.output(getattr(c.graph, method)(a, b), DIMS)


@case("pointwise", WITH_DOUBLE)
def activations(c: Builder) -> None:
    x = c.input(DIMS)
    for method in ACTIVATIONS:
        c.output(getattr(c.graph, method)(x), DIMS)
    c.output(c.graph.relu(x, **_CLIPPED), DIMS)
    c.output(c.graph.swish(x, swish_beta=1.5), DIMS)


@case("pointwise", WITH_DOUBLE)
def activation_gradients(c: Builder) -> None:
    dy, x = c.input(DIMS), c.input(DIMS)
    for method in ACTIVATIONS:
        c.output(getattr(c.graph, f"{method}_backward")(dy, x), DIMS)
    c.output(c.graph.relu_backward(dy, x, **_CLIPPED, relu_excludes_upper_clip=True), DIMS)
    c.output(c.graph.swish_backward(dy, x, swish_beta=1.5), DIMS)


@case("pointwise", (*FLOATS, DataType.INT32))
def compare_and_select(c: Builder) -> None:
    a, b = (c.input(DIMS, values=c.random.integers(-2, 3, DIMS)) for _ in range(2))
    for method in ("cmp_eq", "cmp_neq", "cmp_gt", "cmp_ge", "cmp_lt", "cmp_le", "logical_and", "logical_or"):
        c.output(c.graph.binary_select(a, b, getattr(c.graph, method)(a, b)), DIMS)
    c.output(c.graph.logical_not(a), DIMS)


@case("pointwise", (DataType.INT32, DataType.INT64, DataType.INT8))
def integer_arithmetic(c: Builder) -> None:
    a, b = c.input(DIMS, values=c.random.integers(-100, 100, DIMS)), c.input(DIMS)
    for method in ("add", "mul", "div", "mod"):
        c.output(getattr(c.graph, method)(a, b, DataType.INT32).set_data_type(c.dtype), DIMS)


@case("pointwise")
def index_and_scalar(c: Builder) -> None:
    x = c.input(DIMS)
    c.output(c.graph.add(c.graph.mul(x, c.scalar(0.375)), c.graph.gen_index(x, axis=1)), DIMS)


@case(
    "pointwise", (DataType.HALF, DataType.BFLOAT16, DataType.FP8_E4M3, DataType.FP8_E5M2, DataType.INT8, DataType.UINT8)
)
def rounded_intermediate(c: Builder) -> None:
    x = c.input(DIMS, DataType.FLOAT, c.random.standard_normal(DIMS) * 200)
    c.output(c.graph.sub(c.graph.identity(x).set_data_type(c.dtype), x), DIMS, DataType.FLOAT)


@case("pointwise", (DataType.HALF,))
def empty(c: Builder) -> None:
    c.output(c.graph.add(c.input((0, 4, 8)), c.input((1, 4, 8))), (0, 4, 8))
