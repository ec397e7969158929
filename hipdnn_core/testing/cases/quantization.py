"""Block scaling, and the narrow types."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...graph.layout import packed_strides
from ...graph.types import DataType, TensorReordering
from .table import Builder, case

E4M3, E5M2, E8M0, FP4 = DataType.FP8_E4M3, DataType.FP8_E5M2, DataType.FP8_E8M0, DataType.FP4_E2M1
NARROW = (E4M3, E5M2, DataType.FP8_E4M3_FNUZ, DataType.FP8_E5M2_FNUZ, FP4, DataType.INT4)
EXACT = DataType.INT32
"""As a precision: a quantized value must be the very code that the definition gives."""


def _scales(c: Builder, dims: Sequence[int], dtype: DataType, strides: Sequence[int] | None = None) -> Any:
    return c.input(dims, dtype, 2 ** c.random.uniform(-3, 3, dims), strides)


def _reordered(tensor: Any) -> Any:
    return tensor.set_reordering_type(TensorReordering.F8_128x4)


def _spread_input(c: Builder, dims: Sequence[int]) -> Any:
    """Noise whose size differs from row to row, with one row of zeros."""
    sizes = 2.0 ** c.random.integers(-12, 8, (*dims[:-1], 1))
    sizes.flat[1] = 0
    return c.input(dims, values=c.random.standard_normal(dims) * sizes)


@case("pointwise", (*NARROW, E8M0))
def every_narrow_value(c: Builder) -> None:
    codes = (np.arange(256).reshape(1, 8, 32) % 2**c.dtype.bits).astype(np.uint8)
    values = c.input(codes.shape, values=codes.view(c.dtype.numpy))
    c.output(c.graph.identity(values), codes.shape, DataType.FLOAT, precision=EXACT)


@case("pointwise", (*NARROW, E8M0))
def narrow_rounding(c: Builder) -> None:
    """Each value of the type, each tie between two, their neighbours in float32, and what is out of range."""
    exact = np.arange(2**c.dtype.bits).astype(np.uint8).view(c.dtype.numpy).astype(np.float64)
    exact = np.unique(exact[np.isfinite(exact)])
    ties = ((exact[:-1] + exact[1:]) / 2).astype(np.float32)
    others = [0, 1e-30, -1e-30, 3e38, -3e38, np.inf, -np.inf, np.nan]
    values = np.concatenate([exact, ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf), others])
    values = np.resize(values, (1, -(-len(values) // 35), 35))
    c.output(c.graph.identity(c.input(values.shape, DataType.FLOAT, values)), values.shape, precision=EXACT)


@case("block_scale_dequantize", NARROW)
def partial_blocks(c: Builder) -> None:
    y = c.graph.block_scale_dequantize(c.input((2, 5, 70)), _scales(c, (2, 5, 3), E8M0), [1, 32])
    c.output(y, (2, 5, 70), DataType.FLOAT)


@case("block_scale_dequantize", (E4M3,))
def square_blocks_signed(c: Builder) -> None:
    x, scales = c.input((2, 24, 40)), c.input((1, 3, 4), DataType.FLOAT)
    c.output(c.graph.block_scale_dequantize(x, scales, [8, 10], is_negative_scale=True), (2, 24, 40), DataType.HALF)


def _scaled_product(c: Builder, block: int, scale_type: DataType) -> Any:
    """Both operands have K innermost, and scales in the F8_128x4 order."""
    a, b = c.input((2, 136, 160)), c.input((1, 160, 40), strides=(6400, 1, 160))
    columns = -(-160 // block // 4) * 4
    a_scales = _reordered(_scales(c, (2, 256, columns), scale_type, (256 * columns, columns, 1)))
    b_scales = _reordered(_scales(c, (1, columns, 128), scale_type, (128 * columns, 1, columns)))
    dequantize = c.graph.block_scale_dequantize
    return c.graph.matmul(dequantize(a, a_scales, [1, block]), dequantize(b, b_scales, [block, 1]))


@case("block_scale_dequantize", (E4M3, E5M2, FP4), ("packed",))
def mx_matmul(c: Builder) -> None:
    c.output(_scaled_product(c, 32, E8M0), (2, 136, 40), DataType.BFLOAT16)


@case("block_scale_dequantize", (FP4,), ("packed",))
def nvfp4_matmul(c: Builder) -> None:
    c.output(_scaled_product(c, 16, E4M3), (2, 136, 40), DataType.FLOAT)


@case("block_scale_dequantize", (DataType.HALF, DataType.BFLOAT16))
def int4_weights(c: Builder) -> None:
    x, weights = c.input((1, 9, 96)), c.input((1, 96, 40), DataType.INT4)
    weights = c.graph.block_scale_dequantize(weights, _scales(c, (1, 3, 40), c.dtype), [32, 1])
    c.output(c.graph.matmul(x, weights.set_data_type(c.dtype)), (1, 9, 40))


@case("block_scale_dequantize", (E4M3, FP4), ("packed",))
def mx_plain_scales(c: Builder) -> None:
    """MXFP4 weights, and a K that ends within a block."""
    a, b = c.input((1, 40, 592)), c.input((1, 592, 24), FP4, strides=(14208, 1, 592))
    a_scales, b_scales = _scales(c, (1, 40, 19), E8M0), _scales(c, (1, 19, 24), E8M0, (456, 1, 19))
    dequantize = c.graph.block_scale_dequantize
    product = c.graph.matmul(dequantize(a, a_scales, [1, 32]), dequantize(b, b_scales, [32, 1]))
    c.output(product, (1, 40, 24), DataType.FLOAT)


@case("block_scale_dequantize", (DataType.INT4, FP4, DataType.INT8), ("packed",))
def linear_layer_weights(c: Builder) -> None:
    """With K innermost."""
    x, weights = c.input((1, 9, 608), DataType.BFLOAT16), c.input((1, 608, 72), strides=(43776, 1, 608))
    weights = c.graph.block_scale_dequantize(weights, _scales(c, (1, 10, 72), DataType.HALF), [64, 1])
    c.output(c.graph.matmul(x, weights.set_data_type(DataType.BFLOAT16)), (1, 9, 72), DataType.BFLOAT16)


def _quantized(c: Builder, dims: Sequence[int], block: int, axis: int, types: tuple[DataType, DataType]) -> None:
    y, scale = c.graph.block_scale_quantize(_spread_input(c, dims), block, axis)
    c.output(y, dims, types[0], precision=EXACT)
    c.output(
        scale, [-(-size // block) if i == axis else size for i, size in enumerate(dims)], types[1], precision=EXACT
    )


@case("block_scale_quantize")
def mxfp8(c: Builder) -> None:
    _quantized(c, (2, 9, 96), 32, 2, (E4M3, E8M0))


@case("block_scale_quantize", (DataType.BFLOAT16,))
def mxfp8_columns(c: Builder) -> None:
    _quantized(c, (2, 70, 24), 32, 1, (E5M2, E8M0))


@case("block_scale_quantize")
def nvfp4(c: Builder) -> None:
    _quantized(c, (2, 9, 80), 16, 2, (FP4, E4M3))


@case("block_scale_quantize", (DataType.HALF,))
def int8_odd_blocks(c: Builder) -> None:
    _quantized(c, (2, 9, 25), 7, 2, (DataType.INT8, DataType.HALF))


@case("block_scale_quantize", (DataType.FLOAT,))
def long_blocks(c: Builder) -> None:
    _quantized(c, (1, 3, 7000), 5000, 2, (E4M3, DataType.FLOAT))


@case("block_scale_quantize", (DataType.HALF,))
def batch_axis(c: Builder) -> None:
    _quantized(c, (70, 3, 10), 64, 0, (DataType.INT4, DataType.BFLOAT16))


@case("block_scale_quantize", (DataType.BFLOAT16,))
def reordered_scales(c: Builder) -> None:
    y, scale = c.graph.block_scale_quantize(_spread_input(c, (2, 130, 96)), 16)
    c.output(y, (2, 130, 96), FP4, precision=EXACT)
    c.output(_reordered(scale), (2, 256, 8), E4M3, packed_strides((2, 256, 8)), EXACT)


@case("block_scale_quantize", (DataType.HALF,))
def round_trip(c: Builder) -> None:
    y, scale = c.graph.block_scale_quantize(c.graph.relu(_spread_input(c, (1, 64, 20))), 32, 1, transpose=True)
    y.set_data_type(E4M3)
    _reordered(scale).set_data_type(E8M0)
    c.output(c.graph.block_scale_dequantize(y, scale, [32, 1]), (1, 64, 20), DataType.FLOAT)


@case("block_scale_quantize", (DataType.BFLOAT16,), ("packed",))
def grouped_nvfp4(c: Builder) -> None:
    x, factor = c.input((1, 170, 96)), c.input((1, 1, 1), DataType.FLOAT, [[[300]]])
    offsets = c.input((3, 1, 1), DataType.INT32, np.reshape([0, 37, 37], (3, 1, 1)))
    y, scale = c.graph.block_scale_quantize(x, factor, offsets, block_size=16)
    c.output(y, (1, 170, 96), FP4, precision=EXACT)
    c.output(_reordered(scale), (1, 512, 8), E4M3, precision=EXACT)
