"""hipDNN's two ways to compare a result with the reference's, for tolerances of the caller's choosing."""

import math
from dataclasses import dataclass

import numpy as np

from ..graph.types import DataType

_EPSILON = float(np.finfo(np.float32).eps)


def sentinel(dtype: DataType) -> np.generic:
    """What an output holds until it is written: a quiet NaN, or the largest value of a type that has none."""
    if dtype == DataType.BOOLEAN:
        return np.True_
    return np.array([dtype.limits.max if dtype.is_integer or dtype.bits < 8 else math.nan], dtype.numpy)[0]


class Validator:
    """Dims that differ fail, and so does a NaN or an infinity on either side."""

    def __post_init__(self) -> None:
        if not all(0 <= tolerance < math.inf for tolerance in vars(self).values()):
            raise ValueError(f"tolerances must be finite and not negative: {self}")

    def all_close(self, reference: np.ndarray, got: np.ndarray) -> bool:
        return self.objection(reference, got) is None

    def objection(self, reference: np.ndarray, got: np.ndarray) -> str | None:
        """What is wrong with `got`, if anything is."""
        if reference.shape != got.shape:
            return f"it has dims {got.shape}, but the reference has {reference.shape}"
        for side, values in (("it", got), ("the reference", reference)):
            if (strays := ~np.isfinite(values.astype(np.float64))).any():
                return (
                    f"{side} has {strays.sum()} elements that are unwritten, NaN or infinite, from {_first(strays)} on"
                )
        return self._compare(reference, got) if got.size else None

    def _compare(self, reference: np.ndarray, got: np.ndarray) -> str | None:
        raise NotImplementedError


@dataclass
class AllCloseValidator(Validator):
    """|got - reference| <= atol + rtol * |reference|. Integers must be equal, and not the sentinel."""

    atol: float = _EPSILON
    rtol: float = _EPSILON

    def _compare(self, reference: np.ndarray, got: np.ndarray) -> str | None:
        if got.dtype.kind in "biu":
            wrong = got != reference
            if got.dtype.kind != "b":
                wrong |= got == np.iinfo(got.dtype).max
        else:
            want = reference.astype(np.float64)
            wrong = np.abs(got.astype(np.float64) - want) > self.atol + self.rtol * np.abs(want)
        if not wrong.any():
            return None
        first = _first(wrong)
        return (
            f"{wrong.sum()} of {wrong.size} elements are wrong; at {first} it is {got[first]}, not {reference[first]}"
        )


@dataclass
class RmsValidator(Validator):
    """The root-mean-square difference, over the largest magnitude on either side, is at most the tolerance."""

    tolerance: float = _EPSILON

    def _compare(self, reference: np.ndarray, got: np.ndarray) -> str | None:
        want, have = reference.astype(np.float64), got.astype(np.float64)
        largest = max(np.abs(want).max(), np.abs(have).max(), np.finfo(np.float64).smallest_normal)
        error = math.sqrt(np.mean(np.square(want / largest - have / largest)))
        return None if error <= self.tolerance else f"its relative RMS error is {error:.3g}, over {self.tolerance}"


def _first(marks: np.ndarray) -> tuple[int, ...]:
    return tuple(map(int, np.argwhere(marks)[0]))
