"""What the kernels that use the matrix units share."""

import triton
import triton.language as tl


@triton.jit
def across_dies(program, programs, DIES: tl.constexpr):
    """Programs are dealt to the dies in turn. This renumbers them so that each die's cache sees a run of neighbours."""
    if DIES > 1:
        die = program % DIES
        program = die * (programs // DIES) + tl.minimum(die, programs % DIES) + program // DIES
    return program


@triton.jit
def tile_at(tile, down, across, GROUP: tl.constexpr):
    """A tile's matrix, row and column. Tiles go down groups of rows, so that those in flight share operands."""
    matrix, within = tile // (down * across), tile % (down * across)
    first = within // (GROUP * across) * GROUP
    height, place = tl.minimum(down - first, GROUP), within % (GROUP * across)
    return matrix, first + place % height, place // height


@triton.jit
def multiply(a, b, total, PRECISION: tl.constexpr, PROMOTE: tl.constexpr = False):
    """Hopper sums fp8 products in fewer than 32 bits. With PROMOTE, each tile's sum is added in float32."""
    if PROMOTE:
        total = tl.dot(a, b, total, max_num_imprecise_acc=a.shape[1])
    else:
        total = tl.dot(a, b, total, input_precision=PRECISION, out_dtype=total.dtype)
    return total


@triton.jit
def sum_parts(
    parts, pitch, c, C: tl.constexpr, splits, batch, rows, columns, BM: tl.constexpr, BN: tl.constexpr, BS: tl.constexpr
):
    matrix, row, column = tile_at(tl.program_id(0), tl.cdiv(rows, BM), tl.cdiv(columns, BN), 1)
    m, n = row * BM + tl.arange(0, BM)[:, None], column * BN + tl.arange(0, BN)[None, :]
    inside = ((m < rows) & (n < pitch))[None, :, :]
    first = (parts + ((matrix * rows + m) * pitch + n))[None, :, :]
    total = tl.zeros((BS, BM, BN), parts.dtype.element_ty)
    for start in tl.range(0, splits, BS, loop_unroll_factor=2):
        split = start + tl.arange(0, BS)[:, None, None]
        total += tl.load(first + split * batch * rows * pitch, inside & (split < splits), 0)
    C(c, tl.sum(total, 0), matrix, m, n, True, m < rows, n < columns)
