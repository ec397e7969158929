"""Matrix products."""

import numpy as np

from ...graph.types import DataType
from .table import FLOATS, Builder, case

FP8 = (DataType.FP8_E4M3, DataType.FP8_E5M2)


@case("matmul", (*FLOATS, DataType.DOUBLE))
def odd_sizes(c: Builder) -> None:
    c.output(c.graph.matmul(c.input((2, 33, 70)), c.input((2, 70, 19))), (2, 33, 19))


@case("matmul")
def batch_broadcast(c: Builder) -> None:
    c.output(c.graph.matmul(c.input((2, 1, 16, 32)), c.input((1, 3, 32, 48))), (2, 3, 16, 48))


@case("matmul")
def bias_gelu(c: Builder) -> None:
    product = c.graph.matmul(c.input((2, 72, 64)), c.input((1, 64, 80)))
    c.output(c.graph.gelu_approx_tanh(c.graph.add(product, c.input((1, 1, 80)))), (2, 72, 80))


@case("matmul")
def swiglu(c: Builder) -> None:
    x = c.input((1, 40, 64))
    gate, up = (c.graph.matmul(x, c.input((1, 64, 48))) for _ in range(2))
    c.output(c.graph.mul(c.graph.swish(gate), up), (1, 40, 48))


@case("matmul")
def scaled_operand(c: Builder) -> None:
    scaled = c.graph.mul(c.input((1, 24, 40)), c.input((1, 1, 40))).set_data_type(c.dtype)
    c.output(c.graph.matmul(scaled, c.input((1, 40, 24))), (1, 24, 24))


@case("matmul")
def deep(c: Builder) -> None:
    c.output(c.graph.relu(c.graph.matmul(c.input((1, 8, 2100)), c.input((1, 2100, 16)))), (1, 8, 16))


@case("matmul")
def mixed_types(c: Builder) -> None:
    c.output(c.graph.matmul(c.input((1, 20, 48)), c.input((1, 48, 32), DataType.INT8)), (1, 20, 32))


@case("matmul", (DataType.INT8,))
def integers(c: Builder) -> None:
    product = c.graph.matmul(c.input((2, 24, 96)), c.input((2, 96, 40)), DataType.INT32)
    c.output(product, (2, 24, 40), DataType.INT32)


@case("matmul", FP8)
def fp8_scaled(c: Builder) -> None:
    product = c.graph.matmul(c.input((1, 48, 128)), c.input((1, 128, 32), DataType.FP8_E4M3))
    c.output(c.graph.mul(product, c.input((1, 1, 1), DataType.FLOAT)), (1, 48, 32), DataType.BFLOAT16)


@case("matmul", FP8, ("packed",))
def every_fp8_code(c: Builder) -> None:
    """A row for each, with minus zero, the NaNs and the infinities."""
    codes = np.zeros((1, 256, 32), np.uint8)
    codes[0, :, 5] = np.arange(256)
    a = c.input(codes.shape, values=codes.view(c.dtype.numpy))
    b = c.input((1, 32, 16), values=np.resize([1, -0.0, 2, -0.5, 0.25], (1, 32, 16)))
    c.output(c.graph.matmul(a, b), (1, 256, 16), DataType.FLOAT)


@case("matmul", (DataType.HALF,))
def empty_sum(c: Builder) -> None:
    c.output(c.graph.matmul(c.input((2, 5, 0)), c.input((2, 0, 7))), (2, 5, 7))
