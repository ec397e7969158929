"""The pointwise functions that take more than one expression. Operands are 32 or 64 bits wide."""

import triton
import triton.language as tl
from triton.language.extra import libdevice

from .....runtime.targets import find_target

GELU_SCALE = tl.constexpr(1.5957691216057308)  # 2 sqrt(2 / pi), since (1 + tanh(u)) / 2 = sigmoid(2 u)
GELU_SCALE_2 = tl.constexpr(GELU_SCALE.value * 1.4426950408889634)  # for powers of 2
GELU_CUBIC = tl.constexpr(0.044715)


@triton.jit
def round_to_integer(x, LOW: tl.constexpr, HIGH: tl.constexpr, TYPE: tl.constexpr):
    """Ties go to even, what is out of range saturates, and NaN gives 0."""
    below = tl.floor(x)
    is_odd = tl.floor(below * 0.5) * 2 != below
    whole = tl.where((x - below > 0.5) | ((x - below == 0.5) & is_odd), below + 1, below)
    inside = tl.where((whole > LOW * 1.0) & (whole < HIGH * 1.0), whole, 0.0).to(TYPE)
    lowest, highest = tl.full((), LOW, TYPE), tl.full((), HIGH, TYPE)
    return tl.where(whole >= HIGH * 1.0, highest, tl.where(whole <= LOW * 1.0, lowest, inside))


@triton.jit
def maximum(a, b):
    return tl.maximum(a, b, propagate_nan=tl.PropagateNan.ALL)


@triton.jit
def minimum(a, b):
    return tl.minimum(a, b, propagate_nan=tl.PropagateNan.ALL)


@triton.jit
def divide(a, b):
    if a.dtype.is_int():
        quotient = tl.where(b == 0, 0, a // tl.where(b == 0, 1, b))
    elif a.dtype == tl.float32:
        quotient = tl.div_rn(a, b)
    else:
        quotient = a / b
    return quotient


@triton.jit
def square_root(x):
    if x.dtype == tl.float32:
        root = tl.sqrt_rn(x)
    else:
        root = tl.sqrt(x)
    return root


@triton.jit
def remainder(a, b):
    if a.dtype.is_int():
        rest = a % tl.where(b == 0, 1, b)
    else:
        rest = libdevice.fmod(a, b)
    return rest


@triton.jit
def power(a, b):
    return libdevice.pow(a, b)


@triton.jit
def tan(x):
    return libdevice.tan(x)


@triton.jit
def tanh(x):
    return libdevice.tanh(x)


def _has_tanh_instruction(_semantic=None):
    arch = _semantic and _semantic.builder.options.arch
    return tl.constexpr(bool(arch) and find_target(arch).has_tanh_instruction)


setattr(_has_tanh_instruction, tl.core.TRITON_BUILTIN, True)  # as for `narrow._native_type`


@triton.jit
def rough_tanh(x):
    if _has_tanh_instruction():
        result = tl.inline_asm_elementwise("tanh.approx.f32 $0, $1;", "=f,f", [x], tl.float32, is_pure=True, pack=1)
    else:  # a square root's reciprocal is one instruction, where a division is many
        root = tl.rsqrt(tl.exp2(x * 2.8853900817779268) + 1)
        result = tl.where(tl.abs(x) < 2.0**-7, x, 1 - 2 * root * root)
    return result


@triton.jit
def rsqrt(x):
    if x.dtype == tl.float64:
        result = 1 / tl.sqrt(x)
    else:
        result = tl.rsqrt(x)
    return result


@triton.jit
def times_sigmoid(a, x):
    return a / (1 + tl.exp(-x))


@triton.jit
def sigmoid(x):
    return 1 / (1 + tl.exp(-x))


@triton.jit
def sigmoid_slope(x):
    small = tl.exp(-tl.abs(x))
    return small / ((1 + small) * (1 + small))


@triton.jit
def swish_slope(x):
    return sigmoid(x) + x * sigmoid_slope(x)


@triton.jit
def softplus(x):
    return maximum(x, tl.zeros_like(x)) + libdevice.log1p(tl.exp(-tl.abs(x)))


@triton.jit
def expm1(x):
    return libdevice.expm1(x)


@triton.jit
def normal_cdf(x):
    return 0.5 + 0.5 * tl.erf(x * 0.7071067811865476)


@triton.jit
def gelu_slope(x):
    return normal_cdf(x) + x * tl.exp(-0.5 * x * x) * 0.3989422804014327


@triton.jit
def _reciprocal(x):
    """Of a number that is at least 1. A division would take four times as many instructions to cover all others."""
    root = tl.rsqrt(x)
    return root * root


@triton.jit
def gelu_tanh(x):
    """Like its slope, it is kept short in float32, since it often is a GEMM's epilogue."""
    if x.dtype == tl.float64:
        result = times_sigmoid(x, x * (x * x * (GELU_SCALE * GELU_CUBIC) + GELU_SCALE))
    else:
        result = x * _reciprocal(1 + tl.exp2(x * (x * x * (-GELU_SCALE_2 * GELU_CUBIC) - GELU_SCALE_2)))
    return result


@triton.jit
def gelu_tanh_slope(x):
    if x.dtype == tl.float64:
        inner = x * (x * x * (GELU_SCALE * GELU_CUBIC) + GELU_SCALE)
        gate, gate_slope = sigmoid(inner), sigmoid_slope(inner)
    else:
        odds = tl.exp2(tl.abs(x) * (x * x * (-GELU_SCALE_2 * GELU_CUBIC) - GELU_SCALE_2))
        larger = _reciprocal(1 + odds)
        smaller = odds * larger
        gate, gate_slope = tl.where(x > 0, larger, smaller), smaller * larger
    return gate + x * gate_slope * (x * x * (3 * GELU_SCALE * GELU_CUBIC) + GELU_SCALE)
