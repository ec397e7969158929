"""Block-scale quantization."""

import triton
import triton.language as tl


@triton.jit
def _largest_bits(x):
    """The bits of magnitudes are ordered as the magnitudes are, with NaN on top, so it propagates."""
    return tl.max(x.to(tl.int32, bitcast=True) & 0x7FFFFFFF, 2, keep_dims=True)


@triton.jit
def _divided(x, scale, POWERS_OF_TWO: tl.constexpr):
    if POWERS_OF_TWO:
        bits = scale.to(tl.int32, bitcast=True)  # 2^-127 has no exponent bits, and is 0x400000
        inverse = tl.maximum(0x7F000000 - (bits & 0x7F800000), 0x400000).to(tl.float32, bitcast=True)
        quotient = x * tl.where(scale != scale, scale, inverse)
    else:
        quotient = tl.where(scale == 0, 0.0, tl.div_rn(x, tl.where(scale == 0, 1.0, scale)))
    return quotient


@triton.jit
def quantize(
    x,
    X: tl.constexpr,
    scale_of,
    SCALE_OF: tl.constexpr,
    s,
    S: tl.constexpr,
    y,
    Y: tl.constexpr,
    rows,
    length,
    scale_rows,
    blocks,
    BLOCK: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
    POWERS_OF_TWO: tl.constexpr,
):
    """A tile is BM rows of BN blocks, BK elements of each at a time. Scales may have more rows and blocks than x."""
    down, across = tl.cdiv(scale_rows, BM), tl.cdiv(blocks, BN)
    tile = tl.program_id(0)
    matrix = tile // (down * across)
    m = (tile // across % down).to(rows.dtype) * BM + tl.arange(0, BM)[:, None, None]
    block = (tile % across).to(length.dtype) * BN + tl.arange(0, BN)[None, :, None]
    within = tl.arange(0, BK)[None, None, :]
    k = block * BLOCK + within
    k_ok = (within < BLOCK) & (k < length)
    first = X(x, matrix, m, k, True, m < rows, k_ok)
    largest = _largest_bits(first)
    if BLOCK > BK:
        for start in range(BK, BLOCK, BK):
            more_ok = (start + within < BLOCK) & (start + k < length)
            largest = tl.maximum(largest, _largest_bits(X(x, matrix, m, start + k, True, m < rows, more_ok)))
    scale = SCALE_OF(scale_of, largest.to(tl.float32, bitcast=True))
    S(s, scale, matrix, m, block, True, m < scale_rows, block < blocks)
    Y(y, _divided(first, scale, POWERS_OF_TWO), matrix, m, k, True, m < rows, k_ok)
    if BLOCK > BK:
        for start in range(BK, BLOCK, BK):
            more_ok = (start + within < BLOCK) & (start + k < length)
            more = X(x, matrix, m, start + k, True, m < rows, more_ok)
            Y(y, _divided(more, scale, POWERS_OF_TWO), matrix, m, start + k, True, m < rows, more_ok)


@triton.jit
def regroup_scales(
    bounds, BOUNDS: tl.constexpr, x, X: tl.constexpr, y, Y: tl.constexpr, groups, blocks, columns,
    BG: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr,
):  # fmt: skip
    """A program finds the group that owns its tile of BM rows, and fills the tile with that group's rows and zeros."""
    tile, group = tl.program_id(0), tl.arange(0, BG)
    first, last = BOUNDS(bounds, group, group < groups)
    tiles = tl.where(group < groups, tl.cdiv(last - first, BM), 0)
    within = tile - (tl.cumsum(tiles, 0) - tiles)
    owns = (within >= 0) & (within < tiles)
    start, end = tl.sum(tl.where(owns, first + within * BM, 0)), tl.sum(tl.where(owns, last, 0))
    m, n = tl.arange(0, BM)[:, None], tl.program_id(1) * BN + tl.arange(0, BN)[None, :]
    Y(y, X(x, start + m, n, start + m < end, n < blocks), tile * BM + m, n, True, n < columns)


@triton.jit
def ungroup_scales(
    bounds, BOUNDS: tl.constexpr, x, X: tl.constexpr, y, Y: tl.constexpr, groups, blocks, rows, scale_rows, is_grouped,
    BG: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr, TILE_ROWS: tl.constexpr,
):  # fmt: skip
    """If `is_grouped`, a row's scales lie further on by the padding of the groups before it."""
    group = tl.arange(0, BG)[None, :]
    first, last = BOUNDS(bounds, group, group < groups)
    m, n = tl.program_id(0) * BM + tl.arange(0, BM)[:, None], tl.program_id(1) * BN + tl.arange(0, BN)[None, :]
    padding = tl.where((group < groups) & (last <= m), (first - last) & (TILE_ROWS - 1), 0)
    source = m + is_grouped * tl.sum(padding - tl.where(group == 0, first, 0), 1, keep_dims=True)
    Y(y, X(x, source, n, (m < rows) & (source >= 0) & (source < scale_rows), n < blocks), m, n, m < rows, n < blocks)
