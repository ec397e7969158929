"""A dense copy of K or V."""

import triton
import triton.language as tl

from . import rows, scoring


@triton.jit
def sdpa_stage(scores, x, copy, pitch, heads, length, PADDED_TO: tl.constexpr, K_MAJOR: tl.constexpr, BN: tl.constexpr):
    """The copy has `length` rows for each batch and head. K_MAJOR has the keys innermost, and in operand order."""
    blocks = length // BN
    batch_head = tl.program_id(0) // blocks
    n0 = tl.program_id(0) % blocks * BN
    sequence = scoring.sequence_of(scores, batch_head // heads)
    if n0 < tl.cdiv(sequence.keys, PADDED_TO) * PADDED_TO:
        base = rows.sequence_base(x, sequence.batch)
        tiles = rows.fetch(x, base, batch_head % heads * x.GROUP, n0, sequence.keys, BN)
        key = n0 + tl.arange(0, BN)
        for chunk in tl.static_range(len(tiles)):
            column = rows.columns(x, chunk)
            if K_MAJOR:
                line = batch_head.to(tl.int64) * x.HEAD_DIM + column.T
                tl.store(
                    copy + line * pitch + key[None, :], rows.in_operand_order(tiles[chunk].T), column.T < x.HEAD_DIM
                )
            else:
                line = batch_head.to(tl.int64) * length + key[:, None]
                tl.store(copy + line * pitch + column, tiles[chunk], column < x.HEAD_DIM)
