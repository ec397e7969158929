"""One call of a plan, copied to the host: the bytes of its buffers before and after, and where each tensor lies."""

import json
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..engines.reference.attention_operands import Operands
from ..engines.reference.values import Values
from ..graph.errors import ErrorCode, GraphError, unsupported
from ..graph.layout import reach
from ..graph.model import OpGraph
from ..graph.tensor import TensorAttributes
from ..runtime import driver, host_memory
from ..wire.files import read_graph, write_graph

Memory = list[np.ndarray]
"""The bytes of each region."""

ALIGNMENT = 256
_LARGEST_CALL = 4 << 30
_FORMAT = 1


class Region(NamedTuple):
    """A range of addresses. Tensors that overlap share one, so an in-place call stays in place."""

    start: int
    size: int
    on_host: bool
    is_written: bool


@dataclass
class Call:
    graph: OpGraph
    regions: list[Region]
    places: dict[int, tuple[int, int]]
    """For each uid, its region and its offset there."""
    ragged_sizes: dict[int, int]
    """How many elements each ragged tensor reaches in this call."""
    before: Memory = field(default_factory=list)
    after: Memory = field(default_factory=list)
    origin: dict[str, Any] = field(default_factory=dict)
    """The device, the engine and its knobs."""

    @classmethod
    def take(cls, graph: OpGraph, addresses: Mapping[int, int], ordinal: int) -> "Call":
        """Wait for the GPU and copy the buffers. Raises GRAPH_NOT_SUPPORTED for a call that cannot be copied."""
        bound = {uid: graph.tensors[uid] for uid in addresses}
        ragged_sizes = {}
        if any(tensor.ragged_offset for tensor in bound.values()):
            indices = {uid: addresses[uid] for uid, t in bound.items() if t.dtype.is_integer and not t.ragged_offset}
            ragged_sizes = _ragged_sizes(cls.take(graph, indices, ordinal))
        call = cls(graph, [], {}, ragged_sizes)
        for on_host, start, end, uid in sorted(call._span(tensor, addresses[uid]) for uid, tensor in bound.items()):
            region = Region(start, end - start, on_host, bound[uid] in graph.producers)
            if call.regions and (last := call.regions[-1]).on_host == on_host and start < last.start + last.size:
                size = max(last.size, end - last.start)
                region = call.regions.pop()._replace(size=size, is_written=last.is_written or region.is_written)
            call.regions.append(region)
            call.places[uid] = len(call.regions) - 1, addresses[uid] - region.start
        if (total := sum(region.size for region in call.regions)) > _LARGEST_CALL:
            raise unsupported(f"its buffers span {total / 2**30:.1f} GiB, and the limit is {_LARGEST_CALL >> 30}")
        call.before = [_copy(region, ordinal) for region in call.regions]
        return call

    def take_results(self, ordinal: int) -> None:
        pairs = zip(self.regions, self.before)
        self.after = [_copy(region, ordinal) if region.is_written else data for region, data in pairs]

    def addresses(self, memory: Memory) -> dict[int, int]:
        return {uid: memory[region].ctypes.data + offset for uid, (region, offset) in self.places.items()}

    def view(self, memory: Memory, tensor: TensorAttributes) -> np.ndarray:
        """A ragged tensor is flat."""
        region, offset = self.places[tensor.get_uid()]
        return host_memory.read(memory[region].ctypes.data + offset, tensor.dtype, *self._layout(tensor), tensor.bits)

    def save(self, path: Path) -> None:
        """A NumPy archive of plain arrays."""
        header = {
            "format": _FORMAT,
            "origin": self.origin,
            "regions": self.regions,
            "places": list(self.places.items()),
            "ragged_sizes": list(self.ragged_sizes.items()),
        }
        arrays: dict[str, Any] = {f"before_{n}": data for n, data in enumerate(self.before)}
        arrays |= {f"after_{n}": data for n, data in enumerate(self.after) if self.regions[n].is_written}
        graph = np.frombuffer(write_graph(self.graph), np.uint8)
        np.savez(path, header=json.dumps(header), graph=graph, **arrays)

    @classmethod
    def load(cls, path: Path) -> "Call":
        try:
            with np.load(path) as arrays:
                header = json.loads(arrays["header"].item())
                if header["format"] != _FORMAT:
                    raise ValueError(f"it has format {header['format']}, and this release reads {_FORMAT}")
                regions = [Region(*fields) for fields in header["regions"]]
                call = cls(
                    read_graph(arrays["graph"].tobytes()), regions, dict(header["places"]), dict(header["ragged_sizes"])
                )
                call.before = [np.frombuffer(arrays[f"before_{n}"], np.uint8) for n in range(len(regions))]
                for n, region in enumerate(regions):
                    call.after.append(
                        np.frombuffer(arrays[f"after_{n}"], np.uint8) if region.is_written else call.before[n]
                    )
            call.origin = dict(header["origin"])
            call._check_bounds()
        except (ValueError, LookupError, TypeError, EOFError, zipfile.BadZipFile) as error:
            raise GraphError(ErrorCode.INVALID_VALUE, f"it is not a call saved by HIPDNN_CHECK: {error}") from error
        return call

    def _check_bounds(self) -> None:
        """Tensors are read through raw addresses, so a file must not lead outside its own bytes."""
        for uid, tensor in self.graph.tensors.items():
            if not (tensor.is_virtual or tensor.value is not None) or uid in self.places:
                region, offset = self.places[uid]
                _, start, end, _ = self._span(tensor, offset)
                if not 0 <= start <= end <= min(self.before[region].size, self.after[region].size):
                    raise ValueError(f"{tensor} lies outside its bytes")
                if tensor in self.graph.producers and not self.regions[region].is_written:
                    raise ValueError(f"it has no result for {tensor}")
        if self.ragged_sizes and _ragged_sizes(self) != self.ragged_sizes:
            raise ValueError("its ragged offsets reach beyond the saved bytes")

    def _layout(self, tensor: TensorAttributes) -> tuple[tuple[int, ...], tuple[int, ...]]:
        return ((self.ragged_sizes[tensor.get_uid()],), (1,)) if tensor.ragged_offset else (tensor.dims, tensor.strides)

    def _span(self, tensor: TensorAttributes, address: int) -> tuple[bool, int, int, int]:
        low, high = reach(*self._layout(tensor))
        return (
            tensor.is_scalar,
            address + low * tensor.bits // 8,
            address - (-high * tensor.bits // 8),
            tensor.get_uid(),
        )


def is_saved_call(path: Path) -> bool:
    """Stored graphs are FlatBuffers or JSON, so they never start as a ZIP file does."""
    with path.open("rb") as file:
        return file.read(4) == b"PK\3\4"


def _copy(region: Region, ordinal: int) -> np.ndarray:
    if region.on_host or ordinal < 0 or not region.size:
        return host_memory.view(region.start, np.dtype(np.uint8), [region.size], [1]).copy()
    data = np.empty(region.size, np.uint8)
    driver.download(ordinal, region.start, data)
    return data


def _ragged_sizes(indices: Call) -> dict[int, int]:
    """From a call that has at least the lengths and the offsets."""
    graph, sizes = indices.graph, dict[int, int]()
    values = Values(graph, indices.addresses(indices.before))
    for node in graph.nodes:
        for port, tensor in (*node.inputs.items(), *node.outputs.items()):
            if tensor.ragged_offset is None or tensor.is_virtual or node.op.name == "attention_score":
                continue
            is_computed = any(each in graph.producers for key, each in node.inputs.items() if "seq_len" in key)
            if not node.op.name.startswith("sdpa") or is_computed or tensor.ragged_offset in graph.producers:
                raise unsupported(f"how far the ragged {tensor} reaches is not known before the call")
            sizes[tensor.get_uid()] = max(Operands(node, values).reach(port), sizes.get(tensor.get_uid(), 0))
    return sizes
