"""What the Gluon kernels share: rings of tiles in shared memory that TMA fills, and asynchronous GEMMs on them.

A producer warp fills the rings. Each consumer is a warpgroup with ROWS rows of the result. As in `rows`, a block is a
tuple of tiles, one for each chunk of head_dim.
"""

from typing import Any, NamedTuple

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import (
    fence_async_shared,
    mbarrier,
    tma,
    warpgroup_mma,
    warpgroup_mma_wait,
)

from . import rows, scoring

ROWS = gl.constexpr(64)
COALESCED = gl.constexpr(gl.BlockedLayout([2, 8], [8, 4], [4, 1], [1, 0]))
"""Each warp keeps the rows that it has in a GEMM's result, and each thread gets 16 bytes of them."""


class Ring(NamedTuple):
    """Block number i goes to slot i modulo the slots, once its readers have released the block that was there."""

    tiles: Any
    full: Any
    free: Any


@gluon.constexpr_function
def mma_layout(columns):
    return gl.NVMMADistributedLayout([3, 0], [4, 1], [16, columns, 16])


@gluon.constexpr_function
def per_row(layout):
    return gl.SliceLayout(1, layout)


@gluon.constexpr_function
def per_column(layout):
    return gl.SliceLayout(0, layout)


@gluon.constexpr_function
def _tile_layout(count, width, dtype):
    return gl.NVMMASharedLayout.get_default_for([1, 1, count, width], dtype)


@gluon.jit
def ring(x, DTYPE: gl.constexpr, COUNT: gl.constexpr, SLOTS: gl.constexpr, READERS: gl.constexpr):
    """For blocks of COUNT rows of x."""
    tiles = ()
    for chunk in gl.static_range(len(x.CHUNKS)):
        tiles += (_allocated(DTYPE, SLOTS, COUNT, x.CHUNKS[chunk][1]),)
    return Ring(tiles, _barriers(SLOTS, 1), _barriers(SLOTS, READERS))


@gluon.jit
def _allocated(DTYPE: gl.constexpr, SLOTS: gl.constexpr, COUNT: gl.constexpr, WIDTH: gl.constexpr):
    return gl.allocate_shared_memory(DTYPE, [SLOTS, 1, 1, COUNT, WIDTH], _tile_layout(COUNT, WIDTH, DTYPE))


@gluon.jit
def _barriers(SLOTS: gl.constexpr, ARRIVALS: gl.constexpr):
    barriers = gl.allocate_shared_memory(gl.int64, [SLOTS, 1], mbarrier.MBarrierLayout())
    for slot in gl.static_range(SLOTS):
        mbarrier.init(barriers.index(slot), count=ARRIVALS)
    return barriers


@gluon.jit
def place(ring, number):
    """A block's slot, and the parity of the turn in which it is there."""
    SLOTS: gl.constexpr = ring.full.shape[0]
    unsigned = gl.to_tensor(number).to(gl.uint32)
    return (unsigned % SLOTS).to(gl.int32), (unsigned // SLOTS & 1).to(gl.int32)


@gluon.jit
def free_slot(ring, number):
    """Waits until the block may be written."""
    slot, parity = place(ring, number)
    mbarrier.wait(ring.free.index(slot), parity ^ 1)
    return slot


@gluon.jit
def put(ring, number, x, base, head, start):
    """Has TMA fetch the rows of x from `start` on."""
    slot = free_slot(ring, number)
    WIDTH: gl.constexpr = x.CHUNKS[-1][0] + x.CHUNKS[-1][1]
    mbarrier.expect(ring.full.index(slot), x.descriptors[0].block_type.nbytes // x.CHUNKS[0][1] * WIDTH)
    for chunk in gl.static_range(len(x.CHUNKS)):
        at = (base // x.STEP).to(gl.int32), head // x.GROUP, start, x.CHUNKS[chunk][0]
        tma.async_copy_global_to_shared(x.descriptors[chunk], at, ring.full.index(slot), ring.tiles[chunk].index(slot))


@gluon.jit
def block(ring, number):
    slot, _ = place(ring, number)
    tiles = ()
    for chunk in gl.static_range(len(ring.tiles)):
        tile = ring.tiles[chunk].index(slot)
        tiles += (tile.reshape([tile.shape[2], tile.shape[3]]),)
    return tiles


@gluon.jit
def take(ring, number):
    """Waits until the block has arrived."""
    slot, parity = place(ring, number)
    mbarrier.wait(ring.full.index(slot), parity)
    return block(ring, number)


@gluon.jit
def release(ring, number):
    mbarrier.arrive(ring.free.index(place(ring, number)[0]))


@gluon.jit
def put_kept(ring, turn, x, batch, head, start):
    """The rows that the consumers keep for a whole tile. The ring has a slot for each consumer."""
    if x.descriptors is not None:
        SLOTS: gl.constexpr = ring.full.shape[0]
        for own in gl.static_range(SLOTS):
            put(ring, turn * SLOTS + own, x, batch, head, start + own * ROWS)


@gluon.jit
def take_kept(ring, turn, OWN: gl.constexpr, x, batch, head, start, length):
    """Without descriptors, as where TMA could read past the last sequence, the consumer loads its rows itself."""
    if x.descriptors is not None:
        tiles = take(ring, turn * ring.full.shape[0] + OWN)
    else:
        row = start + gl.arange(0, ROWS, per_row(COALESCED))[:, None]
        values, tiles = rows.read(x, rows.base_of(x, batch), head, row, row < length), block(ring, OWN)
        for chunk in gl.static_range(len(tiles)):
            tiles[chunk].store(values[chunk])
        fence_async_shared()
        gl.thread_barrier()
    return tiles


@gluon.jit
def release_kept(ring, turn, OWN: gl.constexpr, x):
    if x.descriptors is not None:
        release(ring, turn * ring.full.shape[0] + OWN)


@gluon.jit
def zeros(x):
    tiles = ()
    for chunk in gl.static_range(len(x.CHUNKS)):
        tiles += (gl.zeros([ROWS, x.CHUNKS[chunk][1]], gl.float32, mma_layout(x.CHUNKS[chunk][1])),)
    return tiles


@gluon.jit
def scaled(tiles, factors):
    """Each row by its factor."""
    result = ()
    for chunk in gl.static_range(len(tiles)):
        result += (tiles[chunk] * gl.convert_layout(factors, per_row(tiles[chunk].type.layout))[:, None],)
    return result


@gluon.jit
def converted(tiles, LAYOUT: gl.constexpr):
    result = ()
    for chunk in gl.static_range(len(tiles)):
        result += (gl.convert_layout(tiles[chunk], LAYOUT),)
    return result


@gluon.jit
def start_inner(a, b):
    """Starts the GEMM of each row of `a` with each row of `b`, as in Q K^T. It counts as one GEMM for each chunk."""
    COLUMNS: gl.constexpr = b[0].shape[0]
    acc = gl.zeros([ROWS, COLUMNS], gl.float32, mma_layout(COLUMNS))
    for chunk in gl.static_range(len(a)):
        acc = warpgroup_mma(a[chunk], b[chunk].permute((1, 0)), acc, use_acc=chunk > 0, is_async=True)
    return acc


@gluon.jit
def start_weighted(acc, weights, tiles):
    """Starts acc += weights times tiles, as in O += P V. It counts as one GEMM for each chunk."""
    started = ()
    for chunk in gl.static_range(len(acc)):
        operand = gl.convert_layout(weights, gl.DotOperandLayout(0, acc[chunk].type.layout, 2))
        started += (warpgroup_mma(operand, tiles[chunk], acc[chunk], is_async=True),)
    return started


@gluon.jit
def awaited(started, LATER: gl.constexpr):
    """One GEMM's result, while the LATER ones that were started after it go on."""
    return warpgroup_mma_wait(LATER, deps=[started])


@gluon.jit
def all_awaited(started, LATER: gl.constexpr):
    results = ()
    for chunk in gl.static_range(len(started)):
        results += (awaited(started[chunk], LATER),)
    return results


@gluon.jit
def block_start(work, first, length):
    """Where a streamed block is fetched from. With RETREAT, a last one moves back to end with the sequence."""
    return gl.minimum(first, length - work.BN) if work.RETREAT else gl.multiple_of(first, work.BN)


@gluon.jit
def turns(tiles):
    """How many of the tiles this program takes."""
    rounds = tiles // gl.num_programs(0)
    return rounds + (tile_of(rounds) < tiles).to(gl.int32)


@gluon.jit
def tile_of(turn):
    """Every other round is dealt backwards, which evens out the programs' work where tiles get ever shorter."""
    own = gl.where(turn % 2 == 0, gl.program_id(0), gl.num_programs(0) - 1 - gl.program_id(0))
    return turn * gl.num_programs(0) + own


@gluon.jit
def tile_of_queries(scores, turn, in_flight, BM: gl.constexpr, BN: gl.constexpr):
    """Its sequence, head and first query, and the keys that it sees."""
    blocks = gl.cdiv(scores.queries, BM)
    batch_head, block = scoring.schedule(tile_of(turn), blocks, scores.batch * scores.heads, in_flight)
    sequence = scoring.sequence_of(scores, batch_head // scores.heads)
    m0 = (blocks - 1 - block) * BM
    low, high = scoring.key_span(scores, sequence, m0, m0 + BM, BN)
    return sequence, batch_head % scores.heads, m0, low, high
