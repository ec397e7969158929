"""Turns a launch into a module whose last function is a kernel with flat arguments."""

import hashlib
from dataclasses import dataclass
from typing import Any, NamedTuple

from ....graph.tensor import TensorAttributes
from ....graph.types import DataType
from ..ir.launch import Descriptor, Fused, Launch, Native, Record
from ..ir.scalars import Number
from ..ir.views import INT32_LIMIT, View
from .render import literal
from .signatures import signature_of
from .storage import STORAGE, pointee

Argument = View | Descriptor | Number | TensorAttributes

_WIDEST_SWIZZLE = 128
_ENGINE = __name__.removesuffix(".codegen.entry")
_IMPORTS = (
    "import triton",
    "import triton.language as tl",
    f"from {_ENGINE}.codegen.kernels import functions, narrow, philox, totals",
)


class Parameter(NamedTuple):
    type: str
    multiple: int = 1
    within_2_gib: bool = False
    rows: tuple[int, ...] = ()
    """Of a descriptor that is compiled `as_matrix`: all but the last side of its block."""


@dataclass(frozen=True)
class Source:
    """All that a kernel's code depends on, besides the target and the toolchain."""

    name: str
    text: str
    parameters: tuple[Parameter, ...]
    options: tuple[tuple[str, int], ...]


def passing_type(scalar: TensorAttributes) -> DataType:
    """The type in which a scalar is passed to a kernel."""
    if scalar.dtype.bits == 64:
        return scalar.dtype
    return DataType.INT32 if scalar.dtype.is_integer else DataType.FLOAT


class Entry:
    def __init__(
        self,
        launch: Launch,
        options: tuple[tuple[str, int], ...] = (),
        has_buffer_ops: bool = False,
        op: str = "",
        dtype: DataType | None = None,
    ) -> None:
        """`op` and `dtype` are for the kernel's name. The type defaults to that of the first floats in memory."""
        self.arguments: list[Argument] = []
        self.functions: list[Fused] = []
        self._parameters: list[Parameter] = []
        self._imports = dict.fromkeys(_IMPORTS)
        self._is_gluon = launch.config.is_gluon
        if self._is_gluon:
            self._imports["from triton.experimental import gluon"] = None
        self._uses_buffer_ops = launch.nonnegative_offsets and has_buffer_ops
        call = self._call(launch.kernel, launch.arguments)
        names = ", ".join(f"a{index}" for index in range(len(self.arguments)))
        rest = f"({names}):\n    {call}\n"
        name = self._name(launch, op, dtype, hashlib.blake2b(rest.encode(), digest_size=4).hexdigest())
        header = "".join(f"{line}\n" for line in self._imports)
        functions = dict.fromkeys(function.text for function in self.functions)
        text = "\n\n".join([header, *functions, f"@{'gluon' if self._is_gluon else 'triton'}.jit\ndef {name}{rest}"])
        self.source = Source(name, text, tuple(self._parameters), options)

    @property
    def views(self) -> list[View]:
        """The memory that the kernel is given."""
        arguments = (each.view if isinstance(each, Descriptor) else each for each in self.arguments)
        return [each for each in arguments if isinstance(each, View)]

    def _name(self, launch: Launch, op: str, dtype: DataType | None, digest: str) -> str:
        function = launch.kernel.rpartition(".")[2]
        floats = (view.dtype for view in self.views if not view.dtype.is_integer)
        words = function, pointee(dtype or next(floats, DataType.INT32), native=True), launch.label or op, digest
        return "_".join(word for index, word in enumerate(words) if word and word not in words[:index])

    def _call(self, path: str, arguments: dict[str, Any]) -> str:
        signature, given = signature_of(path), {}
        for key, value in arguments.items():
            given[key] = self._text(value)
            if isinstance(value, Fused):
                given[key.upper()] = value.name
            elif value is None and key.islower() and key.upper() in signature:
                given |= {key: "0", key.upper(): "None"}
        signature.check(given)
        module, _, name = path.rpartition(".")
        alias = module.replace(".", "_")
        self._imports[f"import {_ENGINE}.ops.{module} as {alias}"] = None
        return f"{alias}.{name}({', '.join(f'{key}={text}' for key, text in given.items())})"

    def _text(self, value: Any) -> str:
        match value:
            case Number():
                kind = f"u{value.dtype.bits}" if value.unsigned else pointee(value.dtype)
                return self._add(value, Parameter(kind, int(value.multiple)))
            case View():
                return self._pointer(value, native=False)
            case Native(view=view):
                return self._pointer(view, native=True)
            case Descriptor(view=view):
                tile = f"{pointee(view.dtype, value.native)}{list(value.block)}"
                rows = value.block[:-1] if value.as_matrix else ()
                return self._add(value, Parameter(f"tensordesc<{tile}{self._shared_layout(value)}>", rows=rows))
            case TensorAttributes():
                return self._add(value, Parameter(pointee(passing_type(value))))
            case Fused():
                self.functions.append(value)
                return self._text(value.arguments)
            case Record():
                return self._call(value.kind, {name: each for name, each in value.fields.items() if each is not None})
            case tuple():
                return f"({''.join(f'{self._text(member)}, ' for member in value)})"
            case DataType():
                return STORAGE[value].carrier
            case float():
                return literal(value)
        assert value is None or value.__class__ in (bool, int, str), value
        return repr(value)

    def _shared_layout(self, descriptor: Descriptor) -> str:
        """Triton chooses a tile's layout in shared memory by itself. Gluon is told the one that it would choose."""
        bits, block = descriptor.view.bits, descriptor.block
        swizzle = min(block[-1] * bits // 8, _WIDEST_SWIZZLE)
        return f",NVMMASharedLayout({swizzle}, {bits}, {len(block)})" if self._is_gluon else ""

    def _pointer(self, view: View, native: bool) -> str:
        is_small = view.buffer.size is not None and view.buffer.size < INT32_LIMIT and min(view.strides, default=0) >= 0
        kind = f"*{pointee(view.dtype, native)}"
        return self._add(view, Parameter(kind, view.alignment, self._uses_buffer_ops and is_small))

    def _add(self, argument: Argument, parameter: Parameter) -> str:
        self.arguments.append(argument)
        self._parameters.append(parameter)
        return f"a{len(self.arguments) - 1}"
