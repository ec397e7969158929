"""The sequential part: a block of a state's value channels stays in registers and goes from chunk to chunk.

Tiles are transposed, with the value channels as rows. Then whatever depends on the state is the left operand of the
next GEMM and needs no trip through shared memory, and every right operand can be fetched ahead.
"""

import triton
import triton.language as tl

from .common import (
    ERASE,
    KEY,
    QUERY,
    WRITE,
    dot,
    factor,
    first_checkpoint,
    is_read,
    load_k,
    load_q,
    load_state,
    load_v,
    load_w,
    state_block,
    store_checkpoint,
    store_state,
    tile,
    zero_unused_rows,
)
from .packing import first_slot, span_of


@triton.jit
def _operands(x, chunks, index, first_row, end, head, keys):
    """A chunk's q, b and k before their rows' factors, and its decay."""
    i = tl.arange(0, chunks.SIZE)[:, None]
    if x.CHANNEL_GATES:
        k = tl.load(tile(chunks.decayed_k, index, i, keys, chunks.SIZE, x.PADDED_KEY_DIM))
        b = tl.load(tile(chunks.decayed_b, index, i, keys, chunks.SIZE, x.PADDED_KEY_DIM))
        q = k
        if x.Q is not None:
            q = tl.load(tile(chunks.decayed_q, index, i, keys, chunks.SIZE, x.PADDED_KEY_DIM))
        decay = tl.load(tile(chunks.decay, index, 0, keys, 1, x.PADDED_KEY_DIM))
    else:
        k = load_k(x, first_row + i, head, keys, first_row + i < end)
        b = k
        q = k
        if x.Q is not None:
            q = load_q(x, first_row + i, head, keys, first_row + i < end)
        decay = tl.load(chunks.decay + index)
    return q, b, k, decay


@triton.jit
def _square(matrices, index, SIZE: tl.constexpr):
    return tl.load(tile(matrices, index, tl.arange(0, SIZE)[:, None], tl.arange(0, SIZE)[None, :], SIZE, SIZE))


@triton.jit
def _keep(x, kept, index, block, values, columns):
    """Store a block of value channels for the kernel that computes the inputs' gradients."""
    tl.store(tile(kept, index, values, columns, x.VALUE_DIM, columns.shape[1]), block, values < x.VALUE_DIM)


@triton.jit
def scan_forward(
    x,
    chunks,
    states,
    BV: tl.constexpr,
    STAGES: tl.constexpr,
    o=None,
    O: tl.constexpr = None,  # noqa: E741
    kept_states=None,
    kept_updates=None,
):
    SIZE: tl.constexpr = chunks.SIZE
    sequence, head, values, keys = state_block(x, BV)
    start, end = span_of(x, sequence)
    slot = first_slot(start, sequence, SIZE)
    j = tl.arange(0, SIZE)[None, :]
    state = load_state(x, states, sequence, head, values, keys)
    checkpoints = first_checkpoint(x, states, sequence)
    for chunk in tl.range(tl.cdiv(end - start, SIZE), num_stages=STAGES):
        index = (slot + chunk) * x.heads + head
        first_row = start + chunk * SIZE
        rows = first_row + j
        store_checkpoint(x, states, state, checkpoints, chunk * SIZE, end - start, head, values, keys, False)
        q, b, k, decay = _operands(x, chunks, index, first_row, end, head, keys)
        rounded = state.to(x.TYPE)
        if kept_states is not None:
            _keep(x, kept_states, index, rounded, values, keys)
        if x.V is None:
            update = tl.zeros((BV, SIZE), tl.float32)
        elif x.CHANNEL_BETA:
            update = load_v(x, rows, head, values, rows < end) * load_w(x, rows, head, values, rows < end)
        else:
            update = load_v(x, rows, head, values, rows < end) * tl.load(factor(chunks, index, WRITE, j))
        if O is not None:
            output = dot(rounded, tl.trans(q))
        if x.ERASES:
            update -= dot(rounded, tl.trans(b)) * tl.load(factor(chunks, index, ERASE, j))
            update = dot(update.to(x.TYPE), tl.trans(_square(chunks.inverse, index, SIZE)))
        state = dot((update * tl.load(factor(chunks, index, KEY, j))).to(x.TYPE), k, state * decay)
        if kept_updates is not None:
            _keep(x, kept_updates, index, update.to(x.TYPE), values, j)
        if O is not None:
            output *= tl.load(factor(chunks, index, QUERY, j))
            output = dot(update.to(x.TYPE), tl.trans(_square(chunks.scores, index, SIZE)), output)
            O(o, output, rows // x.UPDATES, head, values, is_read(x, rows, rows < end), True, values < x.VALUE_DIM)
        store_checkpoint(x, states, state, checkpoints, (chunk + 1) * SIZE, end - start, head, values, keys, True)
    store_state(x, states, state, sequence, head, values, keys)
    if O is not None:
        zero_unused_rows(x, o, O, sequence, head, values)


@triton.jit
def scan_backward(
    x,
    chunks,
    states,
    do,
    DO: tl.constexpr,
    BV: tl.constexpr,
    STAGES: tl.constexpr,
    kept_states=None,
    kept_updates=None,
):
    """The state's gradient, from the last chunk to the first. It keeps that at each chunk's end, and X's gradient."""
    SIZE: tl.constexpr = chunks.SIZE
    sequence, head, values, keys = state_block(x, BV)
    start, end = span_of(x, sequence)
    slot = first_slot(start, sequence, SIZE)
    count = tl.cdiv(end - start, SIZE)
    j = tl.arange(0, SIZE)[None, :]
    d_state = load_state(x, states, sequence, head, values, keys)
    for done in tl.range(count, num_stages=STAGES):
        chunk = count - 1 - done
        index = (slot + chunk) * x.heads + head
        first_row = start + chunk * SIZE
        rows = first_row + j
        q, b, k, decay = _operands(x, chunks, index, first_row, end, head, keys)
        d_output = DO(do, rows // x.UPDATES, head, values, is_read(x, rows, rows < end), True, values < x.VALUE_DIM)
        rounded = d_state.to(x.TYPE)
        if kept_states is not None:
            _keep(x, kept_states, index, rounded, values, keys)
        d_update = dot(rounded, tl.trans(k)) * tl.load(factor(chunks, index, KEY, j))
        d_update = dot(d_output, _square(chunks.scores, index, SIZE), d_update)
        d_state = dot((d_output * tl.load(factor(chunks, index, QUERY, j))).to(x.TYPE), q, d_state * decay)
        if x.ERASES:
            d_update = dot(d_update.to(x.TYPE), _square(chunks.inverse, index, SIZE))
            d_state = dot((-d_update * tl.load(factor(chunks, index, ERASE, j))).to(x.TYPE), b, d_state)
        if kept_updates is not None:
            _keep(x, kept_updates, index, d_update.to(x.TYPE), values, j)
    store_state(x, states, d_state, sequence, head, values, keys)
