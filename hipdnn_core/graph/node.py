"""An op's declaration, and a node: one use of an op."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import EnumType
from operator import index
from typing import Any, NoReturn

import numpy as np

from .errors import GraphError, invalid, unsupported
from .layout import Shape, packed_strides, resized_strides
from .shared import Shared
from .tensor import TensorAttributes
from .types import DataType


def ints(values: Iterable[int]) -> Shape:
    """The kind of an attribute that is a list of integers."""
    return tuple(map(index, values))


def single_precision(value: Any) -> float:
    """The shortest decimal that is the same float32. Options have that precision in cuDNN and on the wire."""
    number = float(value)
    return float(str(np.float32(number))) if abs(number) < 2.0**127 else number


@dataclass(frozen=True)
class Attr:
    """One option of an op. Its kind is int, float, bool, `ints` or an enum; None stands for "not given"."""

    kind: Callable[[Any], Any]
    default: Any = None
    required: bool = False

    def convert(self, value: Any) -> Any:
        if isinstance(self.kind, EnumType):
            return self.kind[value.name]  # each face and the wire number their enums differently
        if self.kind is float:
            return single_precision(value)
        return index(value) if self.kind is int else self.kind(value)


@dataclass(frozen=True)
class Port:
    name: str
    optional: bool = False
    variadic: bool = False


@dataclass(frozen=True)
class Api:
    """How an op looks in the native and the C++-shaped API, where that does not follow from its name and ports."""

    takes: str | None = None
    """The ports that its method takes, in order; those with a `?` may be left off. By default the required inputs."""
    gives: str | None = None
    """The outputs that its method returns. By default all."""
    aliases: Mapping[str, str] = field(default_factory=dict)
    """Further names of setters and getters, with the port or option of each."""
    default_outputs: Callable[[Mapping[str, Any]], Iterable[str]] | None = None
    """From the ports and options that were set to the optional outputs that a node makes unasked. By default all."""
    output_types: Mapping[str, DataType] = field(default_factory=dict)
    """For outputs that hold no data of the graph's io type."""
    hipdnn_names: str | None = None
    """The names of its attributes class. By default `conv_fprop` has `ConvFpropAttributes`."""
    cudnn_names: str | None = None
    """The same in the C++-shaped API. By default `Conv_fprop_attributes`."""


@dataclass(frozen=True, eq=False)
class Op(Shared):
    """All that the core knows of an operation; `infer` checks a node and completes its outputs."""

    name: str
    inputs: Mapping[str, Port]
    outputs: Mapping[str, Port]
    attrs: Mapping[str, Attr]
    infer: Callable[[Node], None]
    needs_compute_type: bool = True
    shaped_by_caller: bool = False
    """The output's dims are part of the request and do not follow from the inputs."""
    ragged_ports: frozenset[str] = frozenset()
    reordered_ports: frozenset[str] = frozenset()
    """The ports whose tensors may be in the F8_128x4 order."""
    api: Api | None = None
    """None for an op that callers never add themselves."""
    in_place: Mapping[str, str] = field(default_factory=dict)
    """For an output, the input that it may be written over: our kernels are done with each element by then."""
    strides_from_arrays: bool = False
    """Whether a strided array that is bound to one of its tensors overrides the declared strides."""

    def __reduce__(self) -> NoReturn:
        raise TypeError("a graph cannot be pickled: store what its `serialize` gives, and load that with `deserialize`")


@dataclass(eq=False)
class Node:
    """Tensors are keyed by port; the members of a variadic port `xs` are `xs.0`, `xs.1` and so on."""

    op: Op
    name: str
    compute_type: DataType
    inputs: dict[str, TensorAttributes]
    outputs: dict[str, TensorAttributes]
    options: dict[str, Any] = field(default_factory=dict)
    """The attributes that were given; `attr` adds the defaults."""
    lenient_ports: frozenset[str] = frozenset()
    """Those that `restore_ones` was called on."""

    def __str__(self) -> str:
        return f"{self.op.name} node {self.name!r}"

    def __getitem__(self, port: str) -> TensorAttributes:
        return self.inputs.get(port) or self.outputs[port]

    def __contains__(self, port: str) -> bool:
        return port in self.inputs or port in self.outputs

    def get(self, port: str) -> TensorAttributes | None:
        return self.inputs.get(port) or self.outputs.get(port)

    def many(self, port: str) -> list[TensorAttributes]:
        return [tensor for key, tensor in self.inputs.items() if key.partition(".")[0] == port]

    def attr(self, name: str) -> Any:
        return self.options.get(name, self.op.attrs[name].default)

    def get_node_input_tensor_attributes(self) -> list[TensorAttributes]:
        return list(self.inputs.values())

    def get_node_output_tensor_attributes(self) -> list[TensorAttributes]:
        return list(self.outputs.values())

    def invalid(self, rule: str) -> GraphError:
        return invalid(f"{self}: {rule}")

    def unsupported(self, reason: str) -> GraphError:
        return unsupported(f"{self}: {reason}")

    def restore_ones(self, port: str, dims: Sequence[int]) -> None:
        """hipDNN's files leave out dims of 1. If that is all that the port's tensor lacks of these dims, add them."""
        self.lenient_ports |= {port}
        tensor = self.get(port)
        if tensor is None or not 0 < len(tensor.dims) < len(dims) or len(tensor.strides) not in (0, len(tensor.dims)):
            return
        given, strides = list(zip(tensor.dims, tensor.strides or packed_strides(tensor.dims))), []
        for size in dims:
            if given and given[0][0] == size:
                strides.append(given.pop(0)[1])
            elif size == 1:
                strides.append(1)
            else:
                return
        if not given:
            tensor.dims, tensor.strides = tuple(dims), tuple(strides)

    def produce(self, port: str, dims: Sequence[int], strides: Sequence[int] | None = None) -> None:
        """Give an output, if the node has it, its dims and default strides (row-major); check declared dims."""
        tensor = self.outputs.get(port)
        if tensor is None:
            return
        if tensor.dims and tensor.dims != tuple(dims):
            raise self.invalid(f"output {port} is {tensor}, but the inputs give dims {list(dims)}")
        tensor.dims = tuple(dims)
        default = tuple(strides or packed_strides(dims))
        if not tensor.strides:
            tensor.strides = resized_strides(*tensor.own_layout, dims) if tensor.own_layout else default
        elif tensor.is_virtual and tensor.strides != default:
            tensor.own_layout = tensor.dims, tensor.strides
