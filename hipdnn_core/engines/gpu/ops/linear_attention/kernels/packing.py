"""Where packed sequences, their chunks and their states lie. Nothing on the device can lead outside a buffer.

`x` is a record with `rows`, `sequences`, `offsets`, `OFFSETS` and `UPDATES`, the rows of one token.
"""

import triton
import triton.language as tl


@triton.jit
def start_of(x, sequence):
    """The first row, kept within the tensors. The rows in no sequence count as the sequences -1 and `sequences`."""
    offset = x.OFFSETS(x.offsets, sequence, (sequence >= 0) & (sequence <= x.sequences))
    start = tl.minimum(tl.maximum(offset, 0), x.rows // x.UPDATES).to(tl.int32) * x.UPDATES
    return tl.where(sequence > x.sequences, x.rows, start)


@triton.jit
def span_of(x, sequence):
    start = start_of(x, sequence)
    return start, tl.maximum(start_of(x, sequence + 1), start)


@triton.jit
def first_slot(start, sequence, SIZE: tl.constexpr):
    """Where a sequence's chunks begin in the workspace. This leaves each enough slots, and needs no running sum."""
    return start // SIZE + sequence + 1


@triton.jit
def chunk_at(x, slot, SIZE: tl.constexpr):
    """A slot's first row, the end of its sequence, and that sequence. An unused slot has no rows."""
    sequence = tl.full((), -1, tl.int32)
    last = x.sequences
    while sequence < last:
        middle = sequence + (last - sequence + 1) // 2
        is_before = first_slot(start_of(x, middle), middle, SIZE) <= slot
        sequence = tl.where(is_before, middle, sequence)
        last = tl.where(is_before, last, middle - 1)
    start, end = span_of(x, sequence)
    first_row = start + (slot - first_slot(start, sequence, SIZE)) * SIZE
    return first_row, end, sequence


@triton.jit
def state_row(states, sequence, ok):
    """A sequence's row of the states, and whether there is such a row. `states` has `count` and may have `indices`."""
    row = sequence
    if states.INDICES is not None:
        index = states.INDICES(states.indices, sequence, ok)
        ok &= (index >= 0) & (index < states.count)
        row = tl.where(ok, index, 0).to(tl.int32)
    return row, ok
