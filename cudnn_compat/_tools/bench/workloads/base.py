"""How a workload is written: once, against NVIDIA's Python API, beside its eager PyTorch form."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from math import prod
from random import Random
from typing import Any, NamedTuple, Self

import cudnn_compat
from hipdnn_core import DataType, GraphModel, packed_strides
from hipdnn_core.testing.builder import GraphBuilder

Tensors = dict[str, Any]
"""Torch tensors by name."""
Eager = Callable[[], Tensors]
Dims = tuple[int, ...]
BF16 = DataType.BFLOAT16


class Operand(NamedTuple):
    """The buffer behind a tensor of the graph."""

    uid: int
    dims: Dims
    strides: Dims
    dtype: DataType
    spread: float = 1
    """The standard deviation of an input's noise."""
    value: float | None = None
    """Of a scalar that is passed by value."""
    precision: DataType | None = None
    """Of an output: the coarsest type that it passes through, if that is not its own."""


class Declaration(GraphBuilder):
    """One graph on a `cudnn` module, and the buffers that it needs, by name."""

    def __init__(self, cudnn: Any = cudnn_compat, handle: int | None = None) -> None:
        self.cudnn: Any = cudnn
        types = cudnn.data_type
        wide = {"intermediate_data_type": types.FLOAT, "compute_data_type": types.FLOAT}
        super().__init__(cudnn.pygraph(io_data_type=types.BFLOAT16, **wide, handle=handle))
        self.inputs: dict[str, Operand] = {}
        self.outputs: dict[str, Operand] = {}

    @property
    def operands(self) -> dict[str, Operand]:
        return self.inputs | self.outputs

    def type(self, dtype: DataType) -> Any:
        return getattr(self.cudnn.data_type, dtype.name)

    def input(
        self,
        name: str,
        dims: Dims,
        order: Dims | None = None,
        dtype: DataType = BF16,
        spread: float = 1,
        value: float | None = None,
    ) -> Any:
        """A packed tensor. `order` lists its axes from the outermost in memory to the innermost."""
        strides = packed_strides(dims, order)
        tensor = self.new_input(dims, strides, dtype, name)
        self.inputs[name] = Operand(tensor.get_uid(), dims, strides, dtype, spread, value)
        if value is not None:
            tensor.set_is_pass_by_value(True)
        return tensor

    def scalar(self, name: str, value: float) -> Any:
        return self.input(name, (1, 1, 1, 1), dtype=DataType.FLOAT, value=value)

    def output(
        self,
        name: str,
        tensor: Any,
        dims: Dims,
        order: Dims | None = None,
        dtype: DataType = BF16,
        is_inferred: bool = False,
        precision: DataType | None = None,
    ) -> None:
        """Mark a result. With `is_inferred`, the library is left to arrive at these dims and strides."""
        uid = self.mark_output(tensor, dtype)
        self.outputs[name] = made = Operand(uid, dims, packed_strides(dims, order), dtype, precision=precision)
        if not is_inferred:
            tensor.set_dim(list(dims)).set_stride(list(made.strides))

    def hold_as(self, name: str, dims: Dims) -> None:
        """Give a ragged tensor's buffer the dims of what it really holds."""
        side = self.inputs if name in self.inputs else self.outputs
        side[name] = side[name]._replace(dims=dims, strides=packed_strides(dims))

    def _model(self) -> GraphModel:
        """Only a declaration on our own module has one."""
        model: GraphModel = self.graph._program.model
        return model


class Workload(ABC):
    """Subclasses are frozen dataclasses of sizes. `str` describes the shape."""

    arithmetic = BF16
    """The type whose matrix-unit rate bounds it."""
    peer = "cuDNN"
    """The library that it is scored against. Any other is run by `on_peer`."""

    @property
    @abstractmethod
    def family(self) -> str: ...

    @property
    def flops(self) -> int:
        """The operations of its matrix products that no method can avoid."""
        return 0

    @property
    def bytes(self) -> int:
        """Each input read once, and each output written once."""
        return sum(prod(each.dims) * each.dtype.numpy.itemsize for each in self.declared().operands.values())

    @property
    def noise(self) -> float:
        """The relative size of a result's random part, such as dropout's, which the expected result lacks."""
        return 0

    @abstractmethod
    def declare(self, d: Declaration) -> None: ...

    @abstractmethod
    def eager(self, t: Tensors) -> Eager:
        """The same work in PyTorch. What happens before the returned function is called is not timed."""

    @abstractmethod
    def resized(self) -> Self:
        """The same but for its batch, rows or sequence length."""

    def varied(self, random: Random) -> Self:
        """The same kind of work, with each of its free sizes drawn anew."""
        raise NotImplementedError(f"{type(self).__name__} is not a kind of model layer")

    def on_peer(self, t: Tensors) -> Eager:
        """As `eager`, on a peer that is not cuDNN."""
        raise NotImplementedError(f"{type(self).__name__} is run on cuDNN through its declaration")

    def complete(self, t: Tensors) -> None:  # noqa: B027
        """Overwrite the inputs for which noise will not do."""

    def expected(self, t: Tensors) -> Tensors:
        """Every output, by PyTorch."""
        return self.eager(t)()

    def clear_undefined(self, t: Tensors) -> None:  # noqa: B027
        """Zero what a library need not write of the outputs."""

    def forms(self) -> Sequence[Sequence[Callable[[Declaration], None]]]:
        """Ways to do the work on a library that may refuse the first. Each is some graphs that run in turn."""
        return [[self.declare]]

    def declared(self, cudnn: Any = cudnn_compat, handle: int | None = None) -> Declaration:
        self.declare(declaration := Declaration(cudnn, handle))
        return declaration


def other_size(size: int) -> int:
    return size * 3 // 4 or 2


def redrawn(random: Random, size: int, step: int = 1) -> int:
    """From half the size to one and a half times. A multiple of the step, if the size is one."""
    step = step if size % step == 0 else 1
    return max(round(size * random.uniform(0.5, 1.5) / step), 1) * step


def gradients(result: Any, leaves: Tensors, incoming: Any) -> Eager:
    """The backward pass alone."""
    import torch

    return lambda: dict(zip(leaves, torch.autograd.grad(result, list(leaves.values()), incoming, retain_graph=True)))
