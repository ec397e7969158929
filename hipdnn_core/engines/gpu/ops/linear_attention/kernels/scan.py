"""The sequential part: a block of a state's value channels stays in registers and goes from chunk to chunk.

The state is held as K x V, and whatever depends on it is the right operand of the next GEMM. So the left operands have
a whole chunk as their rows however narrow the block is, and all of them can be fetched ahead.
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
def _axes(x, SIZE: tl.constexpr, BV: tl.constexpr):
    """The program's sequence and head, and the coordinates of value channels, key channels and a chunk's rows."""
    sequence, head, first_value = state_block(x, BV)
    values = first_value + tl.arange(0, BV)[None, :]
    return sequence, head, values, tl.arange(0, x.PADDED_KEY_DIM)[:, None], tl.arange(0, SIZE)[:, None]


@triton.jit
def _operand(x, LOAD: tl.constexpr, decayed, index, rows, end, head):
    """A chunk's q, b or k before its rows' factors. Loading each just before its GEMM saves registers."""
    SIZE: tl.constexpr = rows.shape[0]
    columns = tl.arange(0, x.PADDED_KEY_DIM)[None, :]
    if x.CHANNEL_GATES:
        return tl.load(tile(decayed, index, tl.arange(0, SIZE)[:, None], columns, SIZE, x.PADDED_KEY_DIM))
    else:
        return LOAD(x, rows, head, columns, rows < end)


@triton.jit
def _decay(x, chunks, index, keys):
    if x.CHANNEL_GATES:
        return tl.load(tile(chunks.decay, index, 0, keys, 1, x.PADDED_KEY_DIM))
    else:
        return tl.load(chunks.decay + index)


@triton.jit
def _square(matrices, index, SIZE: tl.constexpr):
    return tl.load(tile(matrices, index, tl.arange(0, SIZE)[:, None], tl.arange(0, SIZE)[None, :], SIZE, SIZE))


@triton.jit
def _keep_state(x, kept, index, state, values, keys):
    tl.store(tile(kept, index, values, keys, x.VALUE_DIM, x.PADDED_KEY_DIM), state, values < x.VALUE_DIM)


@triton.jit
def _keep_update(x, kept, index, update, i, values, SIZE: tl.constexpr):
    tl.store(tile(kept, index, i, values, SIZE, x.VALUE_DIM), update.to(x.TYPE), values < x.VALUE_DIM)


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
    sequence, head, values, keys, i = _axes(x, SIZE, BV)
    start, end = span_of(x, sequence)
    slot = first_slot(start, sequence, SIZE)
    state = load_state(x, states, sequence, head, values, keys)
    checkpoints = first_checkpoint(x, states, sequence)
    for chunk in tl.range(tl.cdiv(end - start, SIZE), num_stages=STAGES):
        index = (slot + chunk) * x.heads + head
        rows = start + chunk * SIZE + i
        store_checkpoint(x, states, state, checkpoints, chunk * SIZE, end - start, head, values, keys, False)
        rounded = state.to(x.TYPE)
        if kept_states is not None:
            _keep_state(x, kept_states, index, rounded, values, keys)
        if x.V is None:
            update = tl.zeros((values + i).shape, tl.float32)
        else:
            v = load_v(x, rows, head, values, rows < end)
            if x.CHANNEL_BETA:
                update = v * load_w(x, rows, head, values, rows < end)
            else:
                update = v * tl.load(factor(chunks, index, WRITE, i))
        b = _operand(x, load_k, chunks.decayed_b, index, rows, end, head)
        if x.ERASES:
            update -= dot(b, rounded) * tl.load(factor(chunks, index, ERASE, i))
        residual = update.to(x.TYPE)
        if O is not None:
            q = _operand(x, load_q, chunks.decayed_q, index, rows, end, head)
            output = dot(q, rounded) * tl.load(factor(chunks, index, QUERY, i))
            output = dot(_square(chunks.scores, index, SIZE), residual, output)
            O(o, output, rows // x.UPDATES, head, values, is_read(x, rows, rows < end), True, values < x.VALUE_DIM)
        if x.ERASES:
            update = dot(_square(chunks.inverse, index, SIZE), residual)
        if kept_updates is not None:
            _keep_update(x, kept_updates, index, update, i, values, SIZE)
        k = _operand(x, load_k, chunks.decayed_k, index, rows, end, head) if x.CHANNEL_GATES else b
        state *= _decay(x, chunks, index, keys)
        state = dot(tl.trans(k), (update * tl.load(factor(chunks, index, KEY, i))).to(x.TYPE), state)
        store_checkpoint(x, states, state, checkpoints, (chunk + 1) * SIZE, end - start, head, values, keys, True)
    store_state(x, states, state, sequence, head, values, keys)
    if O is not None:
        zero_unused_rows(x, o, O, sequence, head, BV)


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
    sequence, head, values, keys, i = _axes(x, SIZE, BV)
    start, end = span_of(x, sequence)
    slot = first_slot(start, sequence, SIZE)
    count = tl.cdiv(end - start, SIZE)
    d_state = load_state(x, states, sequence, head, values, keys)
    for done in tl.range(count, num_stages=STAGES):
        chunk = count - 1 - done
        index = (slot + chunk) * x.heads + head
        rows = start + chunk * SIZE + i
        d_output = DO(do, rows // x.UPDATES, head, values, is_read(x, rows, rows < end), True, values < x.VALUE_DIM)
        rounded = d_state.to(x.TYPE)
        if kept_states is not None:
            _keep_state(x, kept_states, index, rounded, values, keys)
        k = _operand(x, load_k, chunks.decayed_k, index, rows, end, head)
        d_update = dot(k, rounded) * tl.load(factor(chunks, index, KEY, i))
        if x.ERASES:
            d_update = dot(tl.trans(_square(chunks.inverse, index, SIZE)), d_update.to(x.TYPE))
        d_update = dot(tl.trans(_square(chunks.scores, index, SIZE)), d_output, d_update)
        if kept_updates is not None:
            _keep_update(x, kept_updates, index, d_update, i, values, SIZE)
        d_read = (d_output * tl.load(factor(chunks, index, QUERY, i))).to(x.TYPE)
        q = _operand(x, load_q, chunks.decayed_q, index, rows, end, head)
        d_state = dot(tl.trans(q), d_read, d_state * _decay(x, chunks, index, keys))
        if x.ERASES:
            b = _operand(x, load_k, chunks.decayed_b, index, rows, end, head) if x.CHANNEL_GATES else k
            d_state = dot(tl.trans(b), (-d_update * tl.load(factor(chunks, index, ERASE, i))).to(x.TYPE), d_state)
    store_state(x, states, d_state, sequence, head, values, keys)
