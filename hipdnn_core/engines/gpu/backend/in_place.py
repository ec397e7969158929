"""Which outputs may be written over which inputs, where one kernel is given both."""

from collections import Counter
from collections.abc import Iterator, Sequence

from ....graph.model import OpGraph
from ....graph.tensor import TensorAttributes
from ....ops.attention import attention_score
from ..ir.expressions import Load
from ..ir.views import View
from .build import Kernel

Pair = tuple[int, int]
"""The uids of an output and an input."""


def in_place_pairs(graph: OpGraph, kernels: Sequence[Kernel]) -> list[Sequence[int]]:
    """Those that an op declares, and those where the last kernel to read the input is the first to write the output,
    and replaces each element that it has read."""
    first: dict[int | None, int] = {}
    last: dict[int | None, int] = {}
    for index, kernel in enumerate(kernels):
        for view in kernel.entry.views:
            first.setdefault(view.buffer.uid, index)
            last[view.buffer.uid] = index
    derived = (
        (output, input)
        for index, kernel in enumerate(kernels)
        for output, input in _replaced(kernel)
        if first[output] == last[input] == index
    )
    return list(dict.fromkeys([*_declared(graph), *derived]))


def _declared(graph: OpGraph) -> Iterator[Pair]:
    """An op's promise holds for its own reads, so nothing else may read the input."""
    nodes = [node for node in graph.live_nodes if node.op is not attention_score]
    readers = Counter(tensor for node in nodes for tensor in node.inputs.values())
    for node in nodes:
        for written, read in node.op.in_place.items():
            output, input = node.outputs.get(written), node.inputs.get(read)
            if output and input and not output.is_virtual and readers[input] == 1 and _lie_alike(output, input):
                yield output.get_uid(), input.get_uid()


def _lie_alike(output: TensorAttributes, input: TensorAttributes) -> bool:
    is_ragged_alike = output.has_ragged_offset() == input.has_ragged_offset()
    return is_ragged_alike and _are_same_places(View.of(output), View.of(input))


def _replaced(kernel: Kernel) -> Iterator[Pair]:
    """What a kernel does with a pointer of its own is not known, so only its fused functions are considered."""
    functions = kernel.entry.functions
    fused = Counter(each.buffer.uid for function in functions for each in function.arguments if isinstance(each, View))
    unknown = Counter(view.buffer.uid for view in kernel.entry.views) - fused
    stores: dict[int, list[tuple[int, View]]] = {}
    loads: dict[int, list[tuple[int, Load]]] = {}
    for index, function in enumerate(functions):
        for view in function.stores:
            if (uid := view.buffer.uid) is not None and uid not in unknown:
                stores.setdefault(uid, []).append((index, view))
        for each in function.subexpressions:
            if isinstance(each, Load) and (uid := each.source.buffer.uid) is not None and uid not in unknown:
                loads.setdefault(uid, []).append((index, each))
    for output, written in stores.items():
        for input, read in loads.items():
            if all(
                (writer == reader or kernel.launch.reads_what_it_writes)
                and not load.operands
                and _are_same_places(view, load.source)
                for writer, view in written
                for reader, load in read
            ):
                yield output, input


def _are_same_places(a: View, b: View) -> bool:
    """Whether each index has the same bytes in both, counted from their buffers' addresses."""
    ones = (1,) * max(len(a.dims), len(b.dims))
    return (
        a.bits == b.bits >= 8
        and (ones + a.dims)[len(a.dims) :] == (ones + b.dims)[len(b.dims) :]
        and a.offset == b.offset
        and a.broadcast_to(ones).strides == b.broadcast_to(ones).strides
    )
