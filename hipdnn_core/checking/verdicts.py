"""Whether a call's results are right. Real inputs can be ill-conditioned, and that is no fault of a kernel's."""

from contextlib import suppress

import numpy as np

from ..engines.reference.engine import ReferencePlan
from ..graph.errors import unsupported
from ..graph.model import OpGraph
from ..graph.node import Node
from ..graph.tensor import TensorAttributes
from ..graph.types import DataType
from ..runtime.device import CPU
from .calls import Call, Memory
from .comparison import (
    Mismatch,
    assert_close,
    assert_rms_close,
    local_size,
    precisions_of,
    recurrent_results,
    wrong_elements,
)
from .sampling import cost, sample

BUDGET = 1 << 27
"""In the units of `cost`: a few seconds. A call that costs more is sampled."""
_MOST_COST = 1 << 30
_ROUNDED_BITS = {DataType.HALF: 1, DataType.BFLOAT16: 1, DataType.FLOAT: 4, DataType.DOUBLE: 4}
"""The low bits of an input that a correct kernel's rounding may be worth."""
_TF32_ROUNDED_BITS = 14
_STEP_FUNCTIONS = ("CMP_", "RELU_BWD", "FLOOR", "CEIL", "MOD", "BINARY_SELECT")


def part_to_check(graph: OpGraph) -> OpGraph:
    """The graph itself, or a sample of it. Raises GRAPH_NOT_SUPPORTED if that would still take too long."""
    part = sample(graph, BUDGET) if cost(graph) > BUDGET else graph
    if cost(part) > _MOST_COST:
        raise unsupported("it is too large for the reference engine, and its ops cannot be sampled further")
    return part if cost(part) < cost(graph) else graph


def judge(call: Call, part: OpGraph, results: Memory, uses_tf32: bool = False) -> None:
    """Raise Mismatch unless the results match the reference engine's, within `part`.

    What misses the tolerance gets a second chance: the reference runs again on inputs that are changed by one rounding,
    and a result may be off by as much as that moves it.
    """
    wanted = _reference(call, part, call.before)
    nudged: Memory = []
    precisions, rms_slacks = precisions_of(part, uses_tf32), recurrent_results(part)
    for tensor in part.outputs:
        got, want = (_written(call, memory, wanted, tensor) for memory in (results, wanted))
        if not wrong_elements(got, want, precisions[tensor], is_local=True).any():
            continue
        if tensor in rms_slacks:
            with suppress(Mismatch):  # the error below names the worst element
                assert_rms_close(got, want, precisions[tensor], rms_slacks[tensor], tensor)
                continue
        nudged = nudged or _reference(call, part, _nudged(call, uses_tf32))
        moved = _written(call, nudged, wanted, tensor)
        with np.errstate(invalid="ignore", over="ignore"):
            change = np.nan_to_num(np.abs(moved - want), posinf=0)
        slack = 0 if tensor.dtype.is_integer else 2 * local_size(change)
        if _follows_a_step(part, tensor):  # an element on the step may fall to either side, but only a few are there
            flipped = wrong_elements(moved, want, precisions[tensor], is_local=True).sum()
            if wrong_elements(got, want, precisions[tensor], is_local=True, slack=slack).sum() <= flipped:
                continue
        try:
            assert_close(
                got, want, precisions[tensor], call.graph.tensors[tensor.get_uid()], is_local=True, slack=slack
            )
        except Mismatch as error:
            raise Mismatch(f"{error}{_sample_note(call.graph.tensors[tensor.get_uid()], tensor)}") from None


def _reference(call: Call, part: OpGraph, start: Memory) -> Memory:
    memory = [data.copy() if region.is_written else data for region, data in zip(call.regions, start)]
    ReferencePlan(part).execute(call.addresses(memory), 0, CPU, 0)
    return memory


def _written(call: Call, memory: Memory, wanted: Memory, tensor: TensorAttributes) -> np.ndarray:
    """The tensor's values. Between ragged sequences lies the caller's old data, which counts as zero."""
    with np.errstate(invalid="ignore"):
        values = call.view(memory, tensor).astype(np.float64)
    if tensor.ragged_offset is not None:
        old, new = (call.view(each, tensor).view(f"u{tensor.dtype.numpy.itemsize}") for each in (call.before, wanted))
        values[old == new] = 0
    return values


def _nudged(call: Call, uses_tf32: bool) -> Memory:
    memory, random = [data.copy() for data in call.before], np.random.default_rng(0)
    for tensor in call.graph.inputs:
        if tensor.dtype in _ROUNDED_BITS and not tensor.is_scalar:
            bits = _TF32_ROUNDED_BITS if uses_tf32 and tensor.dtype == DataType.FLOAT else _ROUNDED_BITS[tensor.dtype]
            values = call.view(memory, tensor)
            codes = values.view(f"u{values.itemsize}")
            with np.errstate(invalid="ignore"):
                is_rounded = np.isfinite(values) & (values != 0)
            codes[...] = codes ^ random.integers(0, 1 << bits, codes.shape, codes.dtype) * is_rounded
    return memory


def _follows_a_step(graph: OpGraph, tensor: TensorAttributes) -> bool:
    """Whether it comes through a step function of a computed value, where one rounding changes the result outright."""
    found: set[TensorAttributes] = set()
    for node in graph.nodes:
        is_computed = any(each in graph.producers for each in node.inputs.values())
        if not found.isdisjoint(node.inputs.values()) or (is_computed and _is_step(node)):
            found.update(node.outputs.values())
        found.update(t for t in node.outputs.values() if t.dtype.is_integer or t.dtype.bits <= 8)
    return tensor in found


def _is_step(node: Node) -> bool:
    return node.op.name == "pointwise" and node.attr("operation").name.startswith(_STEP_FUNCTIONS)


def _sample_note(whole: TensorAttributes, part: TensorAttributes) -> str:
    if whole.dims == part.dims or whole.ragged_offset:
        return ""
    steps = [step // old if old else 1 for old, step in zip(whole.strides, part.strides)]
    return f" (in a sample: multiply the index by {steps})" if set(steps) != {1} else " (in a sample)"
