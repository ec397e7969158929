"""The types of expressions."""

import pytest

from hipdnn_core import DataType as T
from hipdnn_core.engines.gpu.codegen.render import TRITON
from hipdnn_core.engines.gpu.ir.expressions import constant, where
from hipdnn_core.engines.gpu.ir.primitives import Op

i32, i64, f16, f32, f64 = (constant(1, dtype) for dtype in (T.INT32, T.INT64, T.HALF, T.FLOAT, T.DOUBLE))


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (i32 // 2, T.INT32),
        (i32 * i64, T.INT64),
        (i32 + 0.5, T.FLOAT),
        (i64 * f32, T.FLOAT),
        (1.0 - f64, T.DOUBLE),
        (f32 < 0, T.BOOLEAN),
        (where(i32 > 0, f16, 0.0), T.HALF),
    ],
)
def test_a_result_has_the_widest_type_of_its_operands(value, dtype):
    assert value.dtype == dtype


def test_arithmetic_in_16_bits_is_an_error():
    with pytest.raises(TypeError, match="MUL takes 32 or 64 bits: convert its HALF operand"):
        f16 * f32


def test_triton_spells_every_operation():
    assert set(TRITON) == set(Op)
