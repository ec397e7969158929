"""How a row of the case table is written."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

import cudnn_compat
from hipdnn_core import DataType, Handle, OpGraph, find_device, packed_strides
from hipdnn_core.testing import assert_close

FLOATS = (DataType.FLOAT, DataType.HALF, DataType.BFLOAT16)
LAYOUTS = ("packed", "permuted", "padded")


def strides_for(dims: Sequence[int], layout: str) -> tuple[int, ...]:
    """Row-major; with axis 1 innermost, as in NHWC (a matrix: column-major); or row-major with gaps."""
    if layout == "permuted":
        return packed_strides(dims, (0, *range(2, len(dims)), 1) if len(dims) > 2 else range(len(dims))[::-1])
    return packed_strides([size + 3 for size in dims] if layout == "padded" else dims)


class Builder:
    """Declares one case's graph on a `cudnn` module, and draws its inputs."""

    def __init__(self, dtype: DataType, layout: str, cudnn: ModuleType = cudnn_compat, seed: int = 0) -> None:
        self.cudnn: Any = cudnn
        self.dtype, self.layout = dtype, layout
        self.random = np.random.default_rng(seed)
        wide = self.type(DataType.DOUBLE if dtype == DataType.DOUBLE else DataType.FLOAT)
        self.graph = self.cudnn.pygraph(
            io_data_type=self.type(dtype), intermediate_data_type=wide, compute_data_type=wide
        )
        self.inputs: dict[int, np.ndarray] = {}
        """The values of the inputs, by uid, in the order of their declaration."""
        self.precisions: dict[int, DataType] = {}
        """For each output, by uid and in order, the type whose tolerance applies."""

    def type(self, dtype: DataType) -> Any:
        return getattr(self.cudnn.data_type, dtype.name)

    def input(
        self,
        dims: Sequence[int],
        dtype: DataType | None = None,
        values: ArrayLike | None = None,
        strides: Sequence[int] | None = None,
    ) -> Any:
        """A tensor of the case's type and layout, holding normal noise (or small integers) unless `values` is given."""
        dtype = dtype or self.dtype
        if values is None:
            low = 0 if dtype in (DataType.BOOLEAN, DataType.UINT8) else -4
            high = 2 if dtype == DataType.BOOLEAN else 5
            values = self.random.integers(low, high, dims) if dtype.is_integer else self.random.standard_normal(dims)
        uid = self._next_uid()
        self.inputs[uid] = np.asarray(values).astype(dtype.numpy)
        strides = strides or strides_for(dims, self.layout)
        return self.graph.tensor(list(dims), list(strides), self.type(dtype), name=f"input_{uid}", uid=uid)

    def scalar(self, value: float, rank: int = 4, dtype: DataType = DataType.FLOAT) -> Any:
        """A runtime scalar, passed by value."""
        return self.input((1,) * rank, dtype, np.full((1,) * rank, value), (1,) * rank).set_is_pass_by_value(True)

    def output(
        self,
        tensor: Any,
        dims: Sequence[int],
        dtype: DataType | None = None,
        strides: Sequence[int] | None = None,
        precision: DataType | None = None,
    ) -> Any:
        """Mark a result. `precision` names the coarsest type that it passes through, if that is not its own."""
        uid, dtype = self._next_uid(), dtype or self.dtype
        self.precisions[uid] = precision or dtype
        tensor.set_output(True).set_uid(uid).set_data_type(self.type(dtype))
        return tensor.set_dim(list(dims)).set_stride(list(strides or strides_for(dims, self.layout)))

    def lowered(self) -> OpGraph:
        """The core's graph, for a case that was declared on our own module."""
        self.graph._program.lower(Handle(find_device("cpu")))
        return self.graph._program.graph

    def check(self, got: Mapping[int, np.ndarray], want: Mapping[int, np.ndarray]) -> None:
        for uid, precision in self.precisions.items():
            assert_close(got[uid], want[uid], precision, f"output {uid}")

    def _next_uid(self) -> int:
        return len(self.inputs) + len(self.precisions) + 1


@dataclass(frozen=True)
class Case:
    op: str
    """The core's name of the op that the row is about."""
    option: str
    declare: Callable[[Builder], None]
    types: Sequence[DataType] = FLOATS
    layouts: Sequence[str] = LAYOUTS

    @property
    def name(self) -> str:
        return f"{self.op}/{self.option}"

    def on(self, dtype: DataType, layout: str, cudnn: ModuleType = cudnn_compat) -> Builder:
        builder = Builder(dtype, layout, cudnn)
        self.declare(builder)
        return builder


CASES: dict[str, Case] = {}


def case(
    op: str, types: Sequence[DataType] = FLOATS, layouts: Sequence[str] = LAYOUTS, option: str = ""
) -> Callable[[Callable[[Builder], None]], None]:
    """Add a row. Its option is named after the decorated function unless a name is given."""

    def register(declare: Callable[[Builder], None]) -> None:
        row = Case(op, option or declare.__name__.strip("_"), declare, types, layouts)
        if CASES.setdefault(row.name, row) is not row:
            raise ValueError(f"two cases are called {row.name}")

    return register
