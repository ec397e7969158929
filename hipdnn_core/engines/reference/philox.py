"""Philox4x32-10 (Salmon et al., 2011): random bits as a function of a seed, an offset and an element's index.

The key is the seed, the counter is (index // 4, offset), and an element takes word index % 4 of the result.
"""

import numpy as np
from numpy.typing import ArrayLike

_MULTIPLIERS = np.uint64(0xD2511F53), np.uint64(0xCD9E8D57)
_KEY_STEPS = 0x9E3779B9, 0xBB67AE85
_WORD = 0xFFFFFFFF


def philox(seed: int, offset: int, counter: ArrayLike) -> np.ndarray:
    """The four uint32 words of each counter, along a new last axis."""
    keys = int(seed) & _WORD, int(seed) >> 32 & _WORD
    counter = np.asarray(counter).astype(np.uint64)
    a, b = counter & _WORD, counter >> 32
    c, d = np.full_like(a, int(offset) & _WORD), np.full_like(a, int(offset) >> 32 & _WORD)
    for turn in range(10):
        low, high = (np.uint64((key + turn * step) & _WORD) for key, step in zip(keys, _KEY_STEPS))
        first, second = a * _MULTIPLIERS[0], c * _MULTIPLIERS[1]
        a, b, c, d = second >> 32 ^ b ^ low, second & _WORD, first >> 32 ^ d ^ high, first & _WORD
    return np.stack([a, b, c, d], -1).astype(np.uint32)


def random_bits(seed: int, offset: int, index: ArrayLike) -> np.ndarray:
    index = np.asarray(index, np.int64)
    return np.take_along_axis(philox(seed, offset, index >> 2), (index & 3)[..., None], -1)[..., 0]


def uniform(seed: int, offset: int, index: ArrayLike) -> np.ndarray:
    """float32 multiples of 2^-24 in [0, 1)."""
    return (random_bits(seed, offset, index) >> 8).astype(np.float32) * np.float32(2.0**-24)
