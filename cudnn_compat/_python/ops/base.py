"""What every family of ops builds on."""

import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import wraps
from operator import index
from typing import Any, TypeVar, cast

from hipdnn_core import OPS
from hipdnn_core.internal import Program

from ..tensors import NOT_SET, TypeLike, core_type, tensor

OutDims = Sequence[int] | Mapping[str, Sequence[int]] | None
"""The dims of an op's first result, or of any of them by name: `Y`, `inv_var`, `dQ`."""
Method = TypeVar("Method", bound=Callable[..., Any])


def renamed(result: tensor, suffix: str) -> tensor:
    """Give a node's result NVIDIA's name for it, by which callers look it up."""
    return result.set_name(f"{result.name.rpartition('::')[0]}::{suffix}")


class OpFamily:
    """Each public method of a subclass adds a node to the graph."""

    _program: Program
    _bound: dict[tensor, Any]
    tensor_like: Callable[..., tensor]

    def _add(
        self,
        op: str,
        name: str,
        compute_type: TypeLike = NOT_SET,
        outputs: Iterable[str] | Mapping[str, tensor | None] = (),
        out_dims: OutDims = None,
        **arguments: Any,
    ) -> dict[str, tensor]:
        """Add a node and return its outputs by port. `outputs` asks for optional ones, as in `GraphModel.add`."""
        program, declared = self._program, OPS[op]
        dims = _dims_by_port(op, out_dims)
        arrays: dict[tensor, Any] = {}
        for key, value in arguments.items():
            if value is not None and type(value) is not tensor and (port := declared.inputs.get(key)):
                found = [self._as_tensor(each, arrays) for each in (value if port.variadic else [value])]
                arguments[key] = found if port.variadic else found[0]
        node = program.model.add(declared, arguments, outputs, name, core_type(compute_type), tensor)
        made = cast(dict[str, tensor], node.outputs)
        for port_name in made.keys() & dims:
            made[port_name].dims = dims[port_name]
        if len(declared.outputs) == 1:
            next(iter(made.values()))._other_name = f"{node.name}::OUT_0"
        self._added(made.values(), arrays)
        return made

    def _added(self, results: Iterable[Any], arrays: Mapping[tensor, Any]) -> None:
        """What follows from a new node with these results, to which these arrays were given."""
        for result in results:
            result._model = weakref.ref(self._program.model)
        self._bound |= arrays
        self._program.reopen()  # the old plans would run without the new node

    def _as_tensor(self, value: Any, arrays: dict[tensor, Any]) -> Any:
        """An array stands for a tensor like it, to which it is bound. The same array is always the same tensor."""
        if not hasattr(value, "__dlpack__"):
            return value
        known = (each for each, array in (*self._bound.items(), *arrays.items()) if array is value)
        found = next(known, None) or self.tensor_like(value)
        arrays[found] = value
        return found


def _dims_by_port(op: str, out_dims: OutDims) -> dict[str, tuple[int, ...]]:
    if out_dims is None:
        return {}
    ports = list(OPS[op].outputs)
    by_name = {port.replace("_", ""): port for port in ports}
    by_name |= {"out0": ports[0], "invvar": "inv_rms" if "inv_rms" in ports else "inv_variance"}
    by_name |= {"nextrunningvar": "next_running_variance"}
    dims = {}
    for name, sizes in out_dims.items() if isinstance(out_dims, Mapping) else [(ports[0], out_dims)]:
        if (port := by_name.get(name.lower().replace("_", ""))) not in ports:
            raise ValueError(f"out_dims names {name!r}, but the outputs of {op} are {', '.join(ports)}")
        dims[str(port)] = tuple(map(index, sizes))
    return dims


def also_in_order(keywords: str, when: Callable[..., bool]) -> Callable[[Method], Method]:
    """Accept 1.35's order of positional arguments beside 1.23's. `when` tells it from the arguments' types."""

    def decorate(method: Method) -> Method:
        names = keywords.split()

        @wraps(method)
        def call(self: OpFamily, *arguments: Any, **named: Any) -> Any:
            if not (arguments and when(*arguments)):
                return method(self, *arguments, **named)
            if len(arguments) > len(names):
                raise TypeError(f"{method.__name__}() takes at most {len(names)} arguments in the order {keywords}")
            return method(self, **dict(zip(names, arguments)), **named)

        return cast(Method, call)

    return decorate


def at(position: int, *kinds: type) -> Callable[..., bool]:
    """For `also_in_order`: the argument at this position is of one of these types."""
    return lambda *arguments: len(arguments) > position and isinstance(arguments[position], kinds)
