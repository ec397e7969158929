"""Rotary position embedding."""

import triton
import triton.language as tl


@triton.jit
def _scale_only(x, X, y, Y, head, m, m_ok, scale, START: tl.constexpr, END: tl.constexpr, BN: tl.constexpr):
    if START < END:
        for n0 in range(START, END, BN):
            n = n0 + tl.arange(0, BN)[None, :]
            Y(y, X(x, head, m, n, True, m_ok, n < END) * scale, head, m, n, True, m_ok, n < END)


@triton.jit
def rope(
    x,
    X: tl.constexpr,
    angles,
    ANGLES: tl.constexpr,
    factor,
    FACTOR: tl.constexpr,
    y,
    Y: tl.constexpr,
    heads,
    rows,
    heads_per_program,
    START: tl.constexpr,
    HALF: tl.constexpr,
    SIZE: tl.constexpr,
    PAIRED: tl.constexpr,
    BACKWARD: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
):
    """Rows have angles of their own, and heads share them. Sines cost more than the memory traffic of one head, so a
    program takes several. With PAIRED, both elements of a pair have the same angle."""
    down, scale = tl.cdiv(rows, BM), FACTOR(factor)
    m = (tl.program_id(0) % down).to(rows.dtype) * BM + tl.arange(0, BM)[:, None]
    m_ok, first = m < rows, tl.program_id(0) // down * heads_per_program
    last = tl.minimum(first + heads_per_program, heads)
    for n0 in range(0, HALF, BN):
        n = n0 + tl.arange(0, BN)[None, :]
        n_ok = n < HALF
        angle = ANGLES(angles, first, m, n, True, m_ok, n_ok)
        low_cos, low_sin = tl.cos(angle), tl.sin(angle)
        high_cos, high_sin = low_cos, low_sin
        if not PAIRED:
            angle = ANGLES(angles, first, m, HALF + n, True, m_ok, n_ok)
            high_cos, high_sin = tl.cos(angle), tl.sin(angle)
        if BACKWARD:
            low_sin, high_sin = -high_sin, -low_sin
        for head in range(first, last):
            low, high = X(x, head, m, START + n, True, m_ok, n_ok), X(x, head, m, START + HALF + n, True, m_ok, n_ok)
            Y(y, (low * low_cos - high * low_sin) * scale, head, m, START + n, True, m_ok, n_ok)
            Y(y, (high * high_cos + low * high_sin) * scale, head, m, START + HALF + n, True, m_ok, n_ok)
    if SIZE > 2 * HALF:
        for head in range(first, last):
            _scale_only(x, X, y, Y, head, m, m_ok, scale, 0, START, BN)
            _scale_only(x, X, y, Y, head, m, m_ok, scale, START + 2 * HALF, SIZE, BN)
