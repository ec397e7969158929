"""The softmax of a block of scores: online in the forward pass, and from the LSE in the backward pass.

A weight is exp2(score * slope - offset), in one fused multiply-add. The slope is `scores.factor`, and the offset is the
row's maximum times the slope. That product is rounded, so all weights of a row are off by one factor, which cancels in
the division by their sum. For huge scores the factor would overflow. Such a row takes the power of two below the slope,
whose products are exact; that moves no weight by more than the rounding of its score has.
"""

import triton
import triton.language as tl

from .scoring import HIDDEN, LOG2_E

LOWEST = tl.constexpr(-3.4028234663852886e38)
"""The maximum of a row that has seen no key. It is finite, so that it can be subtracted from a hidden score."""
_HUGE = tl.constexpr(2.0**23)
"""From here on, the last place of an exponent is 1 or more."""
_MARGIN = tl.constexpr(2.0**-20)


@triton.jit
def _slope(scores, row_max):
    return tl.where(tl.abs(row_max) < _HUGE / scores.factor, scores.factor, scores.exact_factor)


@triton.jit
def _rounded(a, b):
    """A product that no compiler can fuse into the subtraction that follows."""
    return tl.fma(a, b, 0.0)


@triton.jit
def weight(scores, s, row_max):
    if scores.FUSED:
        slope = _slope(scores, row_max)
        exponent = tl.fma(s, slope, -_rounded(row_max, slope))
    else:
        exponent = (s - row_max) * scores.factor
    return tl.exp2(exponent)


@triton.jit
def rescale(scores, old_max, new_max):
    """The factor that brings weights from one maximum to a larger one."""
    if scores.FUSED:
        slope = _slope(scores, new_max)
        exponent = _rounded(old_max, slope) - _rounded(new_max, slope)
    else:
        exponent = (old_max - new_max) * scores.factor
    return tl.exp2(exponent)


@triton.jit
def online_step(scores, s, row_max, row_sum):
    """A block's weights P, the rows' new maxima and sums, and the factor alpha for what has been accumulated."""
    if not scores.FUSED:
        s += 0.0  # so that the maximum and the difference see one rounded value, even if the score is a product
    new_max = tl.maximum(row_max, tl.max(s, 1))
    p = weight(scores, s, new_max[:, None])
    alpha = rescale(scores, row_max, new_max)
    return p, new_max, row_sum * alpha + tl.sum(p, 1), alpha


@triton.jit
def saved_lse(scores, lse):
    """The LSE as `log2_from_lse` takes it.

    A large one is lowered by a few last places. Its row is one-hot, and the largest weight must come out as 1 however
    the score was rounded this time.
    """
    lse = tl.where(lse == HIDDEN, 0.0, lse)
    lowered = tl.where(lse < 0, tl.maximum(lse * (1 + _MARGIN), LOWEST), lse * (1 - _MARGIN))
    LARGE: tl.constexpr = 2.0**16 if scores.ONLY_SCALED else 2.0**22  # a bias may lift a row that is not one-hot
    lse = tl.where(tl.abs(lse) < LARGE, lse, lowered)
    return lse * LOG2_E if scores.SCORE is None else lse


@triton.jit
def log2_from_lse(scores, s, lse):
    """Of the softmax itself, and so never above 0."""
    exponent = s * scores.factor - lse if scores.SCORE is None else (s - lse) * LOG2_E
    return tl.minimum(exponent, 0.0, propagate_nan=tl.PropagateNan.ALL)
