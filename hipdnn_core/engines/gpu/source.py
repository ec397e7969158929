"""Turns a launch into a kernel with flat arguments, whose text and signature say all that its code depends on."""

import hashlib
from dataclasses import dataclass
from typing import Any, NamedTuple

from ...graph.tensor import TensorAttributes
from ...graph.types import DataType
from ...runtime.targets import Target
from .expressions import literal
from .launch import Described, Fused, Launch, Native, Number, Record
from .memory import INT32_LIMIT, View
from .storage import NATIVE_FP8, STORAGE

Argument = View | Described | Number | TensorAttributes


class Parameter(NamedTuple):
    type: str
    multiple: int = 1
    within_2_gib: bool = False


@dataclass(frozen=True)
class Source:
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
    def __init__(self, launch: Launch, target: Target) -> None:
        self.arguments: list[Argument] = []
        self.functions: list[Fused] = []
        self._parameters: list[Parameter] = []
        self._buffer_accesses = launch.forward_only and target.is_amd
        given = self._named(launch.arguments)
        names = ", ".join(f"a{place}" for place in range(len(self.arguments)))
        rest = f"({names}):\n    {launch.kernel}({given})\n"
        name = f"{launch.kernel.partition('.')[2]}_{hashlib.blake2b(rest.encode(), digest_size=4).hexdigest()}"
        texts = [*dict.fromkeys(function.text for function in self.functions), f"@triton.jit\ndef {name}{rest}"]
        tiles = launch.tiles
        options = {"num_warps": tiles.warps, "num_stages": tiles.stages}
        if target.is_amd:
            options |= {"waves_per_eu": tiles.waves, "matrix_instr_nonkdim": tiles.matrix_size}
        else:
            options |= {"maxnreg": tiles.registers}
        chosen = tuple(item for item in options.items() if item[1])
        self.source = Source(name, "\n\n".join(texts), tuple(self._parameters), chosen)

    def _named(self, arguments: dict[str, Any]) -> str:
        given = []
        for key, value in arguments.items():
            given.append(f"{key}={self._text(value)}")
            if isinstance(value, Fused):
                given.append(f"{key.upper()}={value.name}")
        return ", ".join(given)

    def _text(self, value: Any) -> str:
        match value:
            case Number():
                return self._add(value, Parameter(value.type, value.multiple))
            case View():
                return self._pointer(value, STORAGE[value.dtype].pointee)
            case Native(view=view):
                return self._pointer(view, NATIVE_FP8.get(view.dtype) or STORAGE[view.dtype].pointee)
            case Described(view=view):
                element = (value.native and NATIVE_FP8.get(view.dtype)) or STORAGE[view.dtype].pointee
                return self._add(value, Parameter(f"tensordesc<{element}{list(value.block)}>"))
            case TensorAttributes():
                return self._add(value, Parameter(STORAGE[passing_type(value)].pointee))
            case Fused():
                self.functions.append(value)
                return self._text(value.arguments)
            case Record():
                return f"{value.kind}({self._named({k: v for k, v in value.fields.items() if v is not None})})"
            case tuple():
                return f"({''.join(f'{self._text(member)}, ' for member in value)})"
            case DataType():
                return STORAGE[value].carrier
            case float():
                return literal(value)
        assert value is None or type(value) in (bool, int, str), value
        return repr(value)

    def _pointer(self, view: View, pointee: str) -> str:
        is_small = view.buffer.size is not None and view.buffer.size < INT32_LIMIT and min(view.strides, default=0) >= 0
        return self._add(view, Parameter(f"*{pointee}", view.alignment, self._buffer_accesses and is_small))

    def _add(self, argument: Argument, parameter: Parameter) -> str:
        self.arguments.append(argument)
        self._parameters.append(parameter)
        return f"a{len(self.arguments) - 1}"
