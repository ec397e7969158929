"""How a row of the case table is written."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ...checking.comparison import assert_close, assert_rms_close, recurrent_results, sums_of_rounded_terms
from ...graph.layout import packed_strides
from ...graph.types import DataType
from ..builder import GraphBuilder, Nodes

FLOATS = (DataType.FLOAT, DataType.HALF, DataType.BFLOAT16)
LAYOUTS = ("packed", "permuted", "padded")


def strides_for(dims: Sequence[int], layout: str) -> tuple[int, ...]:
    """Row-major; with axis 1 innermost, as in NHWC (a matrix: column-major); or row-major with gaps."""
    if layout == "permuted":
        return packed_strides(dims, (0, *range(2, len(dims)), 1) if len(dims) > 2 else range(len(dims))[::-1])
    return packed_strides([size + 3 for size in dims] if layout == "padded" else dims)


class Builder(GraphBuilder):
    """Declares one case's graph, and draws its inputs."""

    def __init__(self, dtype: DataType, layout: str, seed: int = 0) -> None:
        super().__init__(Nodes(dtype, DataType.DOUBLE if dtype == DataType.DOUBLE else DataType.FLOAT))
        self.dtype, self.layout = dtype, layout
        self.random = np.random.default_rng(seed)
        self.inputs: dict[int, np.ndarray] = {}
        """The values of the inputs, by uid, in the order of their declaration."""
        self.precisions: dict[int, DataType] = {}
        """For each output, by uid and in order, the type whose tolerance applies."""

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
        tensor = self.new_input(dims, strides or strides_for(dims, self.layout), dtype)
        self.inputs[tensor.get_uid()] = np.asarray(values).astype(dtype.numpy)
        return tensor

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
        dtype = dtype or self.dtype
        self.precisions[self.mark_output(tensor, dtype)] = precision or dtype
        return tensor.set_dim(dims).set_stride(strides or strides_for(dims, self.layout))

    def check(self, got: Mapping[int, np.ndarray], want: Mapping[int, np.ndarray]) -> None:
        local = {tensor.uid for tensor in sums_of_rounded_terms(self.graph.model)}
        slacks = {tensor.uid: slack for tensor, slack in recurrent_results(self.graph.model).items()}
        for uid, precision in self.precisions.items():
            if uid in slacks:
                assert_rms_close(got[uid], want[uid], precision, slacks[uid], f"output {uid}")
            else:
                assert_close(got[uid], want[uid], precision, f"output {uid}", is_local=uid in local)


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

    def on(self, dtype: DataType, layout: str) -> Builder:
        builder = Builder(dtype, layout)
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
