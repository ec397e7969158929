"""How close a result must be to the reference's."""

import numpy as np

from ..graph.model import GraphModel, OpGraph
from ..graph.tensor import TensorAttributes
from ..graph.types import DataType
from ..ops.linear_attention import LINEAR_ATTENTION_OPS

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
_NEIGHBOURS = 32


class Mismatch(AssertionError):
    """An engine gave a wrong result, or wrote where it should not."""


def assert_close(
    got: np.ndarray,
    want: np.ndarray,
    precision: DataType,
    what: object = "the result",
    *,
    is_local: bool = False,
    slack: np.ndarray | float = 0,
) -> None:
    """Raise Mismatch, which names the worst element, if there are `wrong_elements`."""
    if got.shape != want.shape:
        raise Mismatch(f"{what} has dims {got.shape}, but should have {want.shape}")
    with np.errstate(invalid="ignore", over="ignore"):  # poison can be a signalling NaN
        got, want = got.astype(np.float64), want.astype(np.float64)
        wrong = wrong_elements(got, want, precision, is_local=is_local, slack=slack)
        if wrong.any():
            worst = tuple(map(int, np.unravel_index(np.where(wrong, np.abs(got - want), -1).argmax(), wrong.shape)))
            raise Mismatch(
                f"{what} is wrong in {wrong.sum()} of {wrong.size} elements; "
                f"at {worst} it is {got[worst]}, not {want[worst]}"
            )


def wrong_elements(
    got: np.ndarray, want: np.ndarray, precision: DataType, *, is_local: bool = False, slack: np.ndarray | float = 0
) -> np.ndarray:
    """Each element must be within the tolerance of `precision`, relative to itself plus the tensor's typical size.

    With `is_local`, the size of its neighbours counts where that is larger. An infinity or NaN passes only where the
    same is wanted. Both arrays are float64.
    """
    finite = np.isfinite(want)
    sizes = np.abs(np.where(finite, want, 0))
    scale = sizes + (local_size(sizes) if is_local else typical_size(sizes))
    with np.errstate(invalid="ignore", over="ignore"):
        close = np.abs(got - want) <= TOLERANCES.get(precision, 0) * scale + slack
    return ~np.where(finite, close, (got == want) | (np.isnan(got) & np.isnan(want)))


def typical_size(sizes: np.ndarray) -> float:
    return float(sizes.sum() / max(np.count_nonzero(sizes), 1))


def local_size(sizes: np.ndarray) -> np.ndarray:
    """For each element, half the largest size among its neighbours in index order, and at least the typical size."""
    padded = np.pad(sizes.ravel(), (_NEIGHBOURS, _NEIGHBOURS + -sizes.size % _NEIGHBOURS))
    peaks = padded.reshape(-1, _NEIGHBOURS).max(1)
    nearby = np.maximum.reduce([peaks[:-2], peaks[1:-1], peaks[2:]]).repeat(_NEIGHBOURS)
    return np.asarray(np.maximum(nearby[: sizes.size].reshape(sizes.shape) / 2, typical_size(sizes)))


def sums_of_rounded_terms(graph: GraphModel) -> set[TensorAttributes]:
    """Attention's 16-bit gradients, and what is computed from them: the results to compare with `is_local`.

    A kernel may round the softmax and its gradient to 16 bits, and the reference does not. That error follows the size
    of an element's row, which under a mask can be far above the tensor's typical size.
    """
    found: set[TensorAttributes] = set()
    for node in graph.nodes:
        if node.op.name == "sdpa_backward" and node["q"].dtype.bits == 16:
            found.update(node[port] for port in ("dq", "dk", "dv"))
        elif not found.isdisjoint(node.inputs.values()):
            found.update(node.outputs.values())
    return found


def recurrent_results(graph: GraphModel) -> dict[TensorAttributes, float]:
    """Linear attention's results, and what is computed from them, each with its `slack` for `assert_rms_close`.

    In bfloat16 that gives the limits of NVIDIA's tests: 2e-2 forward, and 4e-2 for gradients.
    """
    found: dict[TensorAttributes, float] = {}
    for node in graph.nodes:
        slacks = [found[tensor] for tensor in node.inputs.values() if tensor in found]
        if node.op in LINEAR_ATTENTION_OPS:
            slacks.append(2.5 if "do" in node else 1.25)
        if slacks:
            found |= dict.fromkeys(node.outputs.values(), max(slacks))
    return found


def assert_rms_close(got: np.ndarray, want: np.ndarray, precision: DataType, slack: float, what: object) -> None:
    """For a result with many roundings behind it: RMS error over RMS value, within `slack` times the tolerance."""
    with np.errstate(invalid="ignore"):
        got, want = got.astype(np.float64), want.astype(np.float64)
    finite = np.isfinite(want)
    assert_close(np.where(finite, 0, got), np.where(finite, 0, want), precision, what)
    error, size = np.linalg.norm(got[finite] - want[finite]), np.linalg.norm(want[finite])
    if not error <= (limit := slack * TOLERANCES.get(precision, 0)) * size:
        raise Mismatch(f"{what} is off by {error:.3g} in norm, which is over {limit:.3g} of its norm of {size:.3g}")


def precisions_of(graph: OpGraph, uses_tf32: bool = False) -> dict[TensorAttributes, DataType]:
    """For each result, the coarsest type to which it was rounded on its way."""
    found: dict[TensorAttributes, DataType] = {}
    for node in graph.nodes:
        earlier = [found[tensor] for tensor in node.inputs.values() if tensor in found]
        if node.op.name.startswith("sdpa"):  # the probabilities are rounded to it
            earlier.append(node["q"].dtype)
        if node.op in LINEAR_ATTENTION_OPS:  # and so is the state, for each GEMM
            earlier.append(node["k"].dtype)
        if uses_tf32 and node.op.name.startswith(("matmul", "conv_", "sdpa", "moe_")):
            earlier.append(DataType.HALF)  # which has as many bits of mantissa
        for tensor in node.outputs.values():
            types = [tensor.dtype] if tensor.dtype.is_integer else [tensor.dtype, node.compute_type, *earlier]
            found[tensor] = max(types, key=lambda dtype: TOLERANCES.get(dtype, 0))
    return found
