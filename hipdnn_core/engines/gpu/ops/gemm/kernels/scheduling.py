"""Which tile a program takes."""

import triton
import triton.language as tl

GROUP_M = tl.constexpr(8)


@triton.jit
def remap_xcd(program, programs, XCDS: tl.constexpr):
    """Programs are dealt to the XCDs in turn. This renumbers them so that each XCD's L2 cache sees neighbours."""
    if XCDS > 1:
        xcd = program % XCDS
        program = xcd * (programs // XCDS) + tl.minimum(xcd, programs % XCDS) + program // XCDS
    return program


@triton.jit
def grouped_tile(tile, tiles_m, tiles_n, group=GROUP_M):
    """A tile's matrix and its index along M and N, in grouped ordering: the tiles in flight share operands."""
    matrix = tile // (tiles_m * tiles_n)
    in_matrix = tile % (tiles_m * tiles_n)
    first_m = in_matrix // (group * tiles_n) * group
    group_m = tl.minimum(tiles_m - first_m, group)
    in_group = in_matrix % (group * tiles_n)
    return matrix, first_m + in_group % group_m, in_group // group_m


@triton.jit
def evenly_grouped_tile(tile, tiles_m, tiles_n):
    """With groups of about one height, so that the last tiles are no thin row, which would read much of B again."""
    return grouped_tile(tile, tiles_m, tiles_n, tl.cdiv(tiles_m, tl.cdiv(tiles_m, GROUP_M)))


@triton.jit
def overhang(first, LENGTH: tl.constexpr, count):
    """How far to move a tile back, so that little of it lies beyond `count`. It stays aligned to 16 elements.

    TMA takes longer to fill a box with zeros than to load it.
    """
    return tl.maximum(tl.minimum(first + LENGTH - count, first), 0) // 16 * 16


@triton.jit
def inset(first, LENGTH: tl.constexpr, count, MOVES: tl.constexpr):
    """Where a tile's loads start: with MOVES, back by its overhang."""
    return first - overhang(first, LENGTH, count) if MOVES else first
