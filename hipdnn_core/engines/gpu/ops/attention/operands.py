"""How attention's kernels reach tensors that may be ragged or paged."""

from dataclasses import dataclass, replace
from typing import Any

from .....graph.node import Node
from .....graph.tensor import TensorAttributes
from .....graph.types import DataType
from .....ops.attention import describe, joins_heads, length_port, scale_blocks
from ...codegen.accessors import Space
from ...fusion.planner import Planner
from ...fusion.steps import Step
from ...ir.dtypes import NATIVE_FP8, OCP_FP8
from ...ir.expressions import Epilogue, Expr, constant, index_along, load, number
from ...ir.launch import Descriptor, Fused, Record
from ...ir.scalars import power_of_two, size
from ...ir.views import INT32_LIMIT, View, temporary
from .. import sequences
from ..gemm.staging import padded_strides
from ..quantization.scales import element_scales

FLOAT, INT32, INT64 = DataType.FLOAT, DataType.INT32, DataType.INT64
Chunks = tuple[tuple[int, int], ...]
ONE_COLUMN = ((0, 1),)
ABSENT = Record("attention.kernels.rows.Rows", {})
_DECODING_QUERIES = 16


def is_decoding(scores: tuple[int, ...]) -> bool:
    """Then a mask is small beside K and V, and each step has a new length: few kernels matter more than wide loads."""
    return len(scores) == 4 and scores[2] <= _DECODING_QUERIES


def function_of(value: Expr, epilogue: Epilogue | None = None, dims: tuple[int, ...] = ()) -> Fused:
    """Takes the epilogue's results, and one coordinate and mask for each of these dims: batch, head, row and column."""
    space = Space(dims, *([axis] for axis in range(len(dims))), uniform=2, coarse=is_decoding(dims))
    return space.mapper(epilogue or Epilogue(dims), value)


def times(value: Expr, *factors: Expr | None) -> Expr:
    for factor in filter(None, factors):
        value *= factor
    return value


def head_dim_chunks(head_dim: int, narrowest: int) -> Chunks:
    """The starts and widths of at most two powers of two that cover a head_dim."""
    whole = power_of_two(head_dim, narrowest)
    rest = power_of_two(head_dim - whole // 2, max(narrowest, 32))
    return ((0, whole // 2), (whole // 2, rest)) if rest < whole // 2 else ((0, whole),)


@dataclass
class Rows:
    """A tensor as (base, head, row, column). A ragged one's base counts elements, so its first stride is 1."""

    view: View
    group: int
    start: Expr | None = None
    step: int = 1
    """Divides every base."""
    table: "Rows | None" = None
    dtype: DataType | None = None
    """The type in which the kernel wants it."""
    converts: bool = False
    """Whether the hardware reads its fp8 type."""
    is_padded: bool = False
    """Whether zeros follow each sequence, up to the end of any block."""
    k_major: bool = False
    """Whether the rows are the innermost axis, and in the order of `rows.in_operand_order`."""

    @property
    def chunks(self) -> Chunks:
        return head_dim_chunks(self.view.dims[3], 32 if self.view.bits == 8 else 16)

    @property
    def is_computed(self) -> bool:
        """Whether a kernel does more to it than load it: widen it, repeat it, or cut FLOAT into halves."""
        repeats = any(count > 1 and not stride for count, stride in zip(self.view.dims[2:], self.view.strides[2:]))
        return repeats or self.dtype != self.view.dtype or self.dtype == FLOAT

    @property
    def tma_view(self) -> View | None:
        """What a descriptor would describe. A ragged tensor's first axis goes in steps of 16 bytes."""
        view = self.view.transposed((0, 1, 3, 2)) if self.k_major else self.view
        if self.start:
            view = replace(view, dims=(INT32_LIMIT - 1, *view.dims[1:]), strides=(self.step, *view.strides[1:]))
        is_plain = view.dtype == self.dtype or self.converts
        return view if is_plain and not self.table and view.fits_descriptor(3) else None

    def reader(self, tma_rows: int = 0, chunks: Chunks | None = None) -> Record:
        """With `tma_rows`, TMA fetches blocks of that many rows."""
        value, chunks = load(self.view), chunks or self.chunks
        access = _space(self.view).reader(
            value if self.converts else value.to(self.dtype or value.dtype), self.converts
        )
        fields = self.fields(chunks) | {"access": access, "PADDED": self.is_padded, "K_MAJOR": self.k_major}
        if self.converts and self.dtype != self.view.dtype:
            fields["TYPE"] = self.dtype
        if self.table:
            pages, _, page, _ = self.view.dims
            fields |= {"table": self.table.reader(), "PAGE": max(page, 1), "pages": size(pages)}
        if tma_rows and (view := self.tma_view):
            blocks = [(width, tma_rows) if self.k_major else (tma_rows, width) for _, width in chunks]
            descriptors = tuple(Descriptor(view, (1, 1, *block)) for block in blocks)
            fields |= {"descriptors": descriptors, "STEP": self.step, "access": 0, "ACCESS": 0}
        return Record("attention.kernels.rows.Rows", fields)

    def fields(self, chunks: Chunks) -> dict[str, Any]:
        start = self.start and sequences.per_sequence(self.start)
        return {"HEAD_DIM": self.view.dims[3], "CHUNKS": chunks, "GROUP": self.group, "start": start}


def computed_widths(*resident: Rows) -> set[int]:
    """Of the operands that a loop keeps, if any of them is computed: see `safe_step`."""
    return {sum(each.chunks[-1]) for each in resident} if any(each.is_computed for each in resident) else set()


def _space(view: View) -> Space:
    return Space(view.dims, [0], [1], [2], [3], uniform=2)


class Operands:
    """A node's tensors. Get them all before the step is added."""

    def __init__(self, node: Node, planner: Planner) -> None:
        self.node, self.planner, self.size = node, planner, describe(node)
        self.blocks = scale_blocks(node)

    def factor(self, *ports: str) -> Expr | None:
        """The product of those factors that the node has, by batch and head. Block scales are applied on reading."""
        present = [port for port in ports if port in self.node and port.removeprefix("descale_") not in self.blocks]
        factors = [self._by_head(self.node[port]).to(FLOAT) for port in present]
        return times(*factors) if factors else None

    def _by_head(self, tensor: TensorAttributes) -> Expr:
        if tensor.volume == 1 or tensor.dims[1] in (1, self.size.heads):
            return self.planner.read(tensor)
        view, head = self.planner.view(tensor), index_along(1, self.size.scores)
        shift = head // number(self.size.heads // tensor.dims[1], INT32) * number(view.strides[1], INT64)
        return load(replace(view, dims=(view.dims[0], 1, 1, 1)), shift)

    def exact_type(self, port: str) -> DataType:
        """The narrowest type that is known to hold the operand."""
        if port in self.blocks:
            return DataType.BFLOAT16
        return self.planner.read(self.node[port]).narrowest.dtype

    def rows(self, port: str, dtype: DataType) -> Rows:
        tensor, target = self.node[port], self.planner.target
        view = self._dequantized(port) if port in self.blocks else self.planner.view(tensor, self.exact_type(port))
        rows = self.placed(tensor, view)
        rows.dtype = dtype
        rows.converts = view.dtype in OCP_FP8 and target.converts_fp8
        rows.converts |= dtype in NATIVE_FP8
        if table := self.node.get(f"page_table_{port}"):
            rows.table = self.placed(table, self.planner.view(table), turned=False)
            rows.table.group = 1
        return rows

    def placed(self, tensor: TensorAttributes, view: View, turned: bool = True) -> Rows:
        view = view.transposed(self.size.bhsd((0, 1, 2, 3))) if turned else view
        view = sequences.unaligned(view) if view.dims[3] == 1 else view
        rows = Rows(view, max(self.size.heads // max(view.dims[1], 1), 1))
        if sequences.is_ragged(tensor):
            rows.view, rows.start, rows.step = sequences.ragged_view(self.planner, tensor, view)
        return rows

    def length(self, side: str) -> Expr:
        """Of each sequence on the side `q` or `kv`."""
        port = length_port(self.node, side)
        most = number(self.size.queries if side == "q" else self.size.keys, INT32)
        if port is None:
            return most
        tensor = self.node[port]
        if port in ("q", "k", "v"):
            length = sequences.ragged_length(self.planner, tensor, self.size.bhsd(tensor.strides)[2])
        elif port.startswith("cu_"):
            length = sequences.cumulative_length(self.planner, tensor)
        else:
            length = sequences.entry(self.planner, tensor)
        return sequences.clamped(length, most)

    def amax(self, port: str) -> View | None:
        """A float32 that is zero before the step, for the kernel to raise."""
        if (tensor := self.node.get(port)) is None:
            return None
        view = self.planner.destination(tensor) if tensor.dtype == FLOAT else temporary(tensor.dims, FLOAT)
        self.planner.store(constant(0.0), view)
        return view

    def _dequantized(self, port: str) -> View:
        tensor, dtype, joined = self.node[port], DataType.BFLOAT16, joins_heads(self.node, port)
        scales = element_scales(self.planner, self.node[f"descale_{port}"], self.blocks[port], tensor.dims, joined)
        view = temporary(tensor.dims, dtype, padded_strides(tensor.dims, 3, dtype, 128))
        self.planner.store(times(self.planner.read(tensor).to(FLOAT), scales.to(FLOAT)), view)
        return view


class Output:
    """One of a kernel's results. Pointwise ops on a dense one become the kernel's epilogue."""

    def __init__(self, operands: Operands, port: str, gain: Expr | None = None, scale: Expr | None = None) -> None:
        """The kernel's value is multiplied by `gain`, then has its amax taken, and is then multiplied by `scale`."""
        self._planner, self._tensor, self._gain = operands.planner, operands.node[port], gain
        self._scores = operands.size.scores
        self._order = operands.size.bhsd((0, 1, 2, 3))
        self._amax_tensor, self.amax = operands.node.get(f"amax_{port}"), operands.amax(f"amax_{port}")
        self._rows = operands.placed(self._tensor, View.of(self._tensor))
        self.epilogue = Epilogue(self._tensor.dims)
        self._value = times(self.epilogue.result(FLOAT), scale)

    def define(self) -> None:
        """Call this once the step has been added."""
        if self._rows.start:
            self.epilogue.stores.append((self._value.to(self._tensor.dtype), View.of(self._tensor)))
        else:
            self._planner.define(self._tensor, self._value)
        if self.amax:
            self._planner.define(self._amax_tensor, load(self.amax))

    def writer(self, chunks: Chunks) -> Record:
        view, epilogue = self._rows.view, self.epilogue
        if self._rows.start:
            space, epilogue = _space(view), replace(epilogue, stores=[(epilogue.stores[0][0], view)])
        else:
            space = Space(epilogue.dims, *([axis] for axis in self._order), uniform=2)
            if view.dims[3] == 1:
                epilogue = replace(
                    epilogue, stores=[(value, sequences.unaligned(home)) for value, home in epilogue.stores]
                )
        fields = self._rows.fields(chunks) | {"access": space.writer(epilogue), "amax": self.amax}
        if self._gain:
            given = Epilogue(())
            space = Space(self._scores, [0], [1], uniform=2)
            fields["gain"] = space.mapper(given, times(given.result(FLOAT), self._gain))
        return Record("attention.kernels.rows.Rows", fields)


def add_step(planner: Planner, step: Step, outputs: list[Output], *writes: View | None) -> None:
    written = [view for view in (*writes, *(output.amax for output in outputs)) if view]
    planner.add(step, *(output.epilogue for output in outputs), writes=written)
    for output in outputs:
        output.define()
