"""Philox4x32-10: random bits as a function of a seed, an offset and an element's index.

The key is the seed, the counter is (index // 4, offset), and an element takes word index % 4 of the result.
"""

import triton
import triton.language as tl


@triton.jit
def philox(seed, offset, counter):
    """The four uint32 words of each counter."""
    counter = counter.to(tl.int64)
    offset = tl.cast(offset, tl.int64) + tl.zeros_like(counter)
    low, high = counter.to(tl.uint32), (counter >> 32).to(tl.uint32)
    return tl.philox(tl.cast(seed, tl.int64), low, high, offset.to(tl.uint32), (offset >> 32).to(tl.uint32))


@triton.jit
def _unit_interval(bits):
    return (bits >> 8).to(tl.float32) * 2.0**-24


@triton.jit
def uniform(seed, offset, index):
    """float32 multiples of 2^-24 in [0, 1)."""
    a, b, c, d = philox(seed, offset, index >> 2)
    odd = (index & 1) != 0
    return _unit_interval(tl.where((index & 2) != 0, tl.where(odd, d, c), tl.where(odd, b, a)))


@triton.jit
def uniform_runs(seed, offset, counter):
    """`uniform` of the indices 4 * counter + (0, 1, 2, 3) at a quarter of the cost; the last axis grows fourfold."""
    a, b, c, d = philox(seed, offset, counter)
    return _unit_interval(tl.interleave(tl.interleave(a, c), tl.interleave(b, d)))


@triton.jit
def normal(seed, offset, index):
    """Box and Muller's transform of `uniform` at 2 * index and the index after it."""
    a, b, c, d = philox(seed, offset, index >> 1)
    odd = (index & 1) != 0
    radius = tl.sqrt(-2 * tl.log(1 - _unit_interval(tl.where(odd, c, a))))
    return radius * tl.cos(6.283185307179586 * _unit_interval(tl.where(odd, d, b)))
