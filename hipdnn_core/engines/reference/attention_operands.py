"""How attention's tensors are read and written, one group of equally long sequences at a time."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ...graph.errors import bad_buffer
from ...graph.layout import reach
from ...graph.node import Node
from ...graph.tensor import TensorAttributes
from ...graph.types import DataType
from ...ops.attention import describe, joins_heads, length_port, scale_blocks
from ...runtime import host_memory
from .quantization import element_scales
from .values import Values, round_to

BLOCK_ELEMENTS = 1 << 21
"""The most scores that are held at once, unless one row of them for all heads is more."""
_KEY_SIDE = ("k", "v", "k_t", "dk", "dv")


class Group(NamedTuple):
    batch: slice
    queries: int
    keys: int


class Operands:
    def __init__(self, node: Node, values: Values) -> None:
        self.node, self.values, self.size = node, values, describe(node)
        self.dtype = np.float64 if DataType.DOUBLE in (node.compute_type, node["q"].dtype) else np.float32
        self._dequantized = {
            port: values.read(node[port], self.dtype)
            * element_scales(values, node[f"descale_{port}"], blocks, node[port].dims, joins_heads(node, port))
            for port, blocks in scale_blocks(node).items()
        }
        self._results: dict[str, np.ndarray] = {}

    def factor(self, *ports: str) -> float:
        """The product of those one-element tensors that the node has. Block scales were applied on reading."""
        present = [
            port for port in ports if port in self.node and port.removeprefix("descale_") not in self._dequantized
        ]
        return float(np.prod([self.values.read(self.node[port], self.dtype).item() for port in present]))

    def by_head(self, port: str, group: Group) -> np.ndarray | float:
        """A descale, which may have a value for each sequence and each head of its operand."""
        if port not in self.node or self.node[port].volume == 1 or self._dequantized:
            return self.factor(port)
        given = self.values.read(self.node[port], self.dtype)
        return given[group.batch if len(given) > 1 else slice(None)].repeat(self.size.heads // given.shape[1], 1)

    def groups(self) -> Iterator[Group]:
        size, ports = self.size, (*self.node.inputs.values(), *self.node.outputs.values())
        queries, keys = self._lengths("q", size.queries), self._lengths("kv", size.keys)
        alike = not any(tensor.ragged_offset for tensor in ports) and len(set(zip(queries, keys))) == 1
        per_sequence = size.heads * max(size.queries, size.depth, size.depth_v) * size.keys
        step = max(BLOCK_ELEMENTS // max(per_sequence, 1), 1) if alike else 1
        for first in range(0, size.batch, step):
            yield Group(slice(first, min(first + step, size.batch)), queries[first], keys[first])

    def read(self, port: str, group: Group) -> np.ndarray:
        """The rows that exist, as (batch, heads, length, head size)."""
        length = group.keys if port in _KEY_SIDE else group.queries
        if port in self._dequantized:
            return self._dequantized[port][group.batch, :, :length]
        if f"page_table_{port}" in self.node:
            return self._read_pages(port, group).astype(self.dtype)
        return self._rows(self.node[port], group, length).astype(self.dtype)

    def reach(self, port: str) -> int:
        """One past the last element of a ragged tensor that is read or written."""
        tensor, ends = self.node[port], [0]
        is_table = port.startswith("page_table")
        (_, heads, _, depth), strides = (x if is_table else self.size.bhsd(x) for x in (tensor.dims, tensor.strides))
        for group in self.groups():
            length = group.keys if is_table or port in _KEY_SIDE else group.queries
            if is_table:
                length = -(-length // max(self.node[port[-1]].dims[2], 1))
            if length:
                ends.append(self._start(tensor, group) + reach((heads, length, depth), strides[1:])[1])
        return max(ends)

    def write(self, port: str, group: Group, rows: np.ndarray) -> None:
        """Give an output, if the node has it, the rows of one group."""
        if tensor := self.node.get(port):
            self._result(port)[group.batch, :, : rows.shape[2]] = round_to(rows, tensor.dtype)
            if self._is_ragged(tensor):
                self._check_slot(tensor, group, rows.shape[2])
                self.values.write_part(tensor, self._start(tensor, group), self._turned(rows))

    def finish(self, *ports: str) -> None:
        for port in filter(self.node.__contains__, ports):
            tensor, whole = self.node[port], self._turned(self._result(port))
            if self._is_ragged(tensor):
                self.values.keep(tensor, whole)
            else:
                self.values.write(tensor, whole)

    def _result(self, port: str) -> np.ndarray:
        """Rows past a sequence's end hold what a row that sees no key does."""
        if port not in self._results:
            tensor = self.node[port]
            self._results[port] = np.zeros(self.size.bhsd(tensor.dims), tensor.dtype.numpy)
            if port in ("stats", "max"):
                self._results[port][...] = round_to(-np.inf, tensor.dtype)
        return self._results[port]

    def _lengths(self, side: str, most: int) -> list[int]:
        port, batch = length_port(self.node, side), self.size.batch
        if port is None:
            return [most] * batch
        tensor = self.node[port]
        if port in ("q", "k", "v"):
            lengths = np.diff(self._offsets(tensor)[: batch + 1]) // self.size.bhsd(tensor.strides)[2]
        else:
            listed = self.values.read(tensor, np.int64).ravel()
            lengths = np.diff(listed[: batch + 1]) if port.startswith("cu_") else listed[:batch]
        return [int(length) for length in np.clip(lengths, 0, most)]

    def _read_pages(self, port: str, group: Group) -> np.ndarray:
        pages = self.values.read(self.node[port])
        page, slot = np.divmod(np.arange(group.keys), max(pages.shape[2], 1))
        table = self._rows(self.node[f"page_table_{port}"], group, int(page.max(initial=-1)) + 1)
        return pages[np.clip(table[:, 0, page, 0], 0, len(pages) - 1), :, slot].transpose(0, 2, 1, 3)

    def _rows(self, tensor: TensorAttributes, group: Group, length: int) -> np.ndarray:
        if not self._is_ragged(tensor) or tensor in self.values.graph.producers:
            return self._turned(self.values.read(tensor))[group.batch, :, :length]
        _, heads, _, depth = self.size.bhsd(tensor.dims)
        dims, strides = (1, heads, length, depth), self.size.bhsd(tensor.strides)
        address = self.values.part_address(tensor, self._start(tensor, group), dims, strides)
        self._check_slot(tensor, group, length)
        return host_memory.read(address, tensor.dtype, dims, strides)

    def _check_slot(self, tensor: TensorAttributes, group: Group, length: int) -> None:
        """Sequences may lie in any order, and those of an input may be one and the same."""
        index, step = group.batch.start, self.size.bhsd(tensor.strides)[2]
        slot = int(np.diff(self._offsets(tensor)[index : index + 2])[0])
        if length and 0 <= slot <= (length - 1) * step and (slot or tensor in self.values.graph.producers):
            raise bad_buffer(
                f"sequence {index} of {tensor} has the length {length}, "
                f"but its ragged offsets leave room for {-(-slot // max(step, 1))}"
            )

    def _offsets(self, tensor: TensorAttributes) -> np.ndarray:
        assert tensor.ragged_offset is not None
        return self.values.read(tensor.ragged_offset, np.int64).ravel() * tensor.ragged_offset_multiplier

    def _start(self, tensor: TensorAttributes, group: Group) -> int:
        return int(self._offsets(tensor)[group.batch.start])

    def _turned(self, array: np.ndarray) -> np.ndarray:
        return array.transpose(self.size.bhsd((0, 1, 2, 3)))

    @staticmethod
    def _is_ragged(tensor: TensorAttributes) -> bool:
        return tensor.ragged_offset is not None and not tensor.is_virtual
