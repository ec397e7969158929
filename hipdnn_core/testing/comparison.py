"""How close a result must be to the reference's."""

import numpy as np

from ..graph.types import DataType

TOLERANCES = {
    DataType.DOUBLE: 1e-11,
    DataType.FLOAT: 2e-5,
    DataType.HALF: 2e-3,
    DataType.BFLOAT16: 1.6e-2,
    DataType.FP8_E4M3: 0.125,
    DataType.FP8_E4M3_FNUZ: 0.125,
    DataType.FP8_E5M2: 0.25,
    DataType.FP8_E5M2_FNUZ: 0.25,
}
"""Two roundings of a 16-bit type, one of an 8-bit type, and room for a long sum in the wide ones. Others are exact."""


class Mismatch(AssertionError):
    """An engine gave a wrong result, or wrote where it should not."""


def assert_close(got: np.ndarray, want: np.ndarray, precision: DataType, what: object = "the result") -> None:
    """Each element must be within the tolerance of `precision`, relative to itself plus the tensor's typical size.

    An infinity or NaN passes only where the same is wanted.
    """
    if got.shape != want.shape:
        raise Mismatch(f"{what} has dims {got.shape}, but should have {want.shape}")
    got, want = got.astype(np.float64), want.astype(np.float64)
    finite = np.isfinite(want)
    sizes = np.abs(np.where(finite, want, 0))
    typical = sizes.sum() / max(np.count_nonzero(sizes), 1)
    with np.errstate(invalid="ignore"):
        close = np.abs(got - want) <= TOLERANCES.get(precision, 0) * (sizes + typical)
    wrong = ~np.where(finite, close, (got == want) | (np.isnan(got) & np.isnan(want)))
    if wrong.any():
        first = tuple(map(int, np.argwhere(wrong)[0]))
        raise Mismatch(
            f"{what} is wrong in {wrong.sum()} of {wrong.size} elements; "
            f"at {first} it is {got[first]}, not {want[first]}"
        )
