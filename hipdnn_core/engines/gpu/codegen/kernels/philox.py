"""Philox4x32-10: random bits as a function of a seed, an offset and an element's index.

The key is the seed, the counter is (index // 4, offset), and an element takes word index % 4 of the result.
"""

import triton
import triton.language as tl


@triton.jit
def _halves(x):
    x = tl.cast(x, tl.int64)
    return x.to(tl.uint32), (x >> 32).to(tl.uint32)


@triton.jit
def philox(seed, offset, counter):
    """The four uint32 words of each counter."""
    a, b = _halves(counter)
    c, d = _halves(offset)
    key_low, key_high = _halves(seed)
    for _ in tl.static_range(10):
        low_a, high_a = _halves(a.to(tl.uint64) * 0xD2511F53)
        low_c, high_c = _halves(c.to(tl.uint64) * 0xCD9E8D57)
        a, b, c, d = high_c ^ b ^ key_low, low_c, high_a ^ d ^ key_high, low_a
        key_low += 0x9E3779B9
        key_high += 0xBB67AE85
    return a, b, c, d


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
def at_least(seed, offset, counter, threshold, BITS: tl.constexpr):
    """Bit i, of BITS, says whether `uniform` of the index 4 * counter + i reaches the threshold, which is above 0."""
    last_below = (tl.ceil(threshold * 2.0**24).to(tl.int64) * 256 - 1).to(tl.uint32)
    call = tl.arange(0, BITS // 4)[:, None, None]
    words = philox(seed, offset, counter[None, :, :] + call)
    bits = tl.zeros(words[0].shape, tl.int32)
    for word in tl.static_range(4):
        bits |= tl.where(words[word] > last_below, 1 << (4 * call + word), 0)
    # A reduction also keeps the compiler from repeating the calls in each thread that reads a bit.
    return tl.sum(bits, 0)


@triton.jit
def normal(seed, offset, index):
    """Box and Muller's transform of `uniform` at 2 * index and the index after it."""
    a, b, c, d = philox(seed, offset, index >> 1)
    odd = (index & 1) != 0
    radius = tl.sqrt(-2 * tl.log(1 - _unit_interval(tl.where(odd, c, a))))
    return radius * tl.cos(6.283185307179586 * _unit_interval(tl.where(odd, d, b)))
