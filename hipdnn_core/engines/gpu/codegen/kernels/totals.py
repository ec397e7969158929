"""Reductions within a tile. HOW is `sum`, `product`, `max` or `min`; a NaN reaches the total."""

import triton
import triton.language as tl

from . import functions


@triton.jit
def neutral(HOW: tl.constexpr, TYPE: tl.constexpr):
    if HOW == "max":
        value = tl.full((), -(2**63) if TYPE.is_int() else float("-inf"), TYPE)
    elif HOW == "min":
        value = tl.full((), 2**63 - 1 if TYPE.is_int() else float("inf"), TYPE)
    else:
        value = tl.full((), 1 if HOW == "product" else 0, TYPE)
    return value


@triton.jit
def along(terms, AXIS: tl.constexpr, HOW: tl.constexpr):
    if HOW == "max":
        total = tl.reduce(terms, AXIS, functions.maximum, keep_dims=True)
    elif HOW == "min":
        total = tl.reduce(terms, AXIS, functions.minimum, keep_dims=True)
    elif HOW == "product":
        total = tl.reduce(terms, AXIS, _multiply, keep_dims=True)
    else:
        total = tl.sum(terms, AXIS, keep_dims=True)
    return total


@triton.jit
def of_tile(terms, ok, coordinates, HOW: tl.constexpr):
    """Of the terms that are `ok`, along the axes along which one of the coordinates varies."""
    total = tl.where(ok, terms, neutral(HOW, terms.dtype))
    for index in tl.static_range(len(coordinates) - 1, -1, -1):
        total = along(total, 0 if coordinates[index].shape[0] > 1 else 1, HOW)
    return total


@triton.jit
def _multiply(a, b):
    return a * b
