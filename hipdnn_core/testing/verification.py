"""Checks a graph for which nobody has written inputs or tolerances, such as one from a file."""

import numpy as np

from ..checking.comparison import (
    Mismatch,
    assert_close,
    assert_rms_close,
    precisions_of,
    recurrent_results,
    sums_of_rounded_terms,
)
from ..engines.reference.engine import ReferenceEngine
from ..graph.model import OpGraph
from ..graph.tensor import TensorAttributes
from ..program.executable import Executable
from ..runtime.device import Device
from .execution import build_for, build_reference, run_plan
from .inputs import global_test_seed, seeded_inputs
from .memory import POISON, TensorArena


def verify_graph(graph: OpGraph, device: Device, seed: int | None = None, skew: int = 0) -> bool:
    """`verify_plan` for the default plan on a device."""
    return verify_plan(build_for(graph, device), seed, skew)


def verify_plan(executable: Executable, seed: int | None = None, skew: int = 0) -> bool:
    """Run on seeded inputs. Raises Mismatch unless every output is written, and is close to the reference engine's.

    Returns False if the plan is the reference engine's own, so that no comparison was made.
    """
    graph = executable.graph
    if not graph.outputs:
        raise Mismatch("the graph has no output to check: every result is virtual")
    inputs = seeded_inputs(graph, global_test_seed() if seed is None else seed)
    got = run_plan(executable, inputs, skew)
    _check_written(executable, inputs, got)
    if type(executable.engine) is ReferenceEngine:
        return False
    compare_outputs(graph, got, run_plan(build_reference(graph), inputs))
    return True


def compare_outputs(graph: OpGraph, got: dict[int, np.ndarray], want: dict[int, np.ndarray]) -> None:
    precisions, local, slacks = precisions_of(graph), sums_of_rounded_terms(graph), recurrent_results(graph)
    for tensor in graph.outputs:
        uid = tensor.get_uid()
        if tensor in slacks:
            assert_rms_close(got[uid], want[uid], precisions[tensor], slacks[tensor], tensor)
        else:
            assert_close(got[uid], want[uid], precisions[tensor], tensor, is_local=tensor in local)


def _holds(tensor: TensorAttributes, values: np.ndarray, poison: int) -> np.ndarray:
    """Which elements have the bits of memory that is filled with this byte."""
    filled = TensorArena(tensor, poison=poison).read()
    return np.asarray(values.view(f"u{values.itemsize}") == filled.view(f"u{values.itemsize}"))


def _check_written(executable: Executable, inputs: dict[int, np.ndarray], got: dict[int, np.ndarray]) -> None:
    """Poison can be a true result, such as -1, so an element that holds it gets a second run with other poison."""
    suspects = {tensor: _holds(tensor, got[tensor.get_uid()], POISON) for tensor in executable.graph.outputs}
    if any(held.any() for held in suspects.values()):
        again = run_plan(executable, inputs, poison=0)
        for tensor, held in suspects.items():
            missed = held & _holds(tensor, again[tensor.get_uid()], 0)
            if missed.any() and (not _is_written_in_part(executable.graph, tensor) or missed.all()):
                first = tuple(map(int, np.argwhere(missed)[0]))
                raise Mismatch(f"{missed.sum()} elements of {tensor} were not written; the first is at {first}")


def _is_written_in_part(graph: OpGraph, tensor: TensorAttributes) -> bool:
    """Ragged data, a pool of states, and checkpoints have room that the lengths or indices may leave unused."""
    node = graph.producers[tensor]
    is_pool = "state_indices" in node and tensor is node.get("final_state")
    return tensor.ragged_offset is not None or is_pool or tensor is node.get("state_checkpoints")
