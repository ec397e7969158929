"""The base of the `*Attributes` classes. Their setters and getters come from the op's declaration."""

from collections.abc import Callable, Iterable
from typing import Any, ClassVar, Self

from ..graph.model import GraphModel
from ..graph.node import Api, Node, Op
from ..graph.tensor import TensorAttributes
from ..graph.types import DataType
from ..ops import OPS


class OpAttributes:
    """Has a chaining `set_NAME` and a `get_NAME` for each port and option of its op.

    A subclass names its op, and gives further names as `alias="port or option"`. A number given for an input becomes a
    constant.
    """

    op: ClassVar[Op]
    api: ClassVar[Api]
    _label: ClassVar[str]

    def __init_subclass__(cls, op: str | None = None, **aliases: str) -> None:
        names = dict(aliases)
        if op is not None:
            cls.op = OPS[op]
            cls.api = cls.op.api or Api()
            cls._label = cls.__name__.replace("Attributes", "")
            names |= {key: key for key in (*cls.op.inputs, *cls.op.outputs, *cls.op.attrs)}
        for name, key in names.items():
            for method, function in ((f"set_{name}", _setter(key)), (f"get_{name}", _getter(key))):
                if name in aliases or not hasattr(cls, method):
                    function.__name__, function.__qualname__ = method, f"{cls.__name__}.{method}"
                    setattr(cls, method, function)

    def __init__(self) -> None:
        self._name = ""
        self._compute_type = DataType.NOT_SET
        self._values: dict[str, Any] = {}

    def __copy__(self) -> Self:
        twin = type(self)()
        vars(twin).update(vars(self), _values=dict(self._values))
        return twin

    def set_name(self, name: str) -> Self:
        self._name = name
        return self

    def get_name(self) -> str:
        return self._name

    def set_compute_data_type(self, data_type: DataType) -> Self:
        self._compute_type = DataType[data_type.name]
        return self

    def get_compute_data_type(self) -> DataType:
        return self._compute_type

    def _set(self, **values: Any) -> Self:
        """None unsets."""
        converted = {key: None if value is None else self._convert(key, value) for key, value in values.items()}
        self._values = {key: value for key, value in (self._values | converted).items() if value is not None}
        return self

    def _convert(self, key: str, value: Any) -> Any:
        port = self.op.inputs.get(key)
        if key in self.op.attrs:
            try:
                return self.op.attrs[key].convert(value)
            except (TypeError, ValueError, AttributeError, KeyError, OverflowError) as error:
                raise TypeError(f"{type(self).__name__}: {value!r} is not a valid {key}") from error
        if port and port.variadic:
            return list(value)
        if isinstance(value, TensorAttributes):
            return value
        if port and (isinstance(value, int | float) or getattr(value, "shape", None) == ()):
            return TensorAttributes(value)
        raise TypeError(f"{type(self).__name__}: {key} must be a tensor of the graph, not {type(value).__name__}")

    def _get(self, key: str) -> Any:
        return self._get(key)

    def _default_outputs(self) -> Iterable[str]:
        """The optional outputs that the node makes unasked."""
        return self.api.default_outputs(self._values) if self.api.default_outputs else self.op.outputs

    def _add_to(self, model: GraphModel, graph: Any, also: Iterable[str]) -> Node:
        """Append the node, `also` with these optional outputs. `graph` is what callbacks are given."""
        outputs = dict.fromkeys((*self._default_outputs(), *also))
        outputs |= {key: value for key, value in self._values.items() if key in self.op.outputs}
        arguments = {key: value for key, value in self._values.items() if key not in outputs}
        name = self._name or f"{self._label}_{len(model.nodes)}"
        node = model.add(self.op, arguments, outputs, name, self._compute_type)
        for port, tensor in node.outputs.items():
            if port not in self._values:
                tensor.dtype = self.api.output_types.get(port, DataType.NOT_SET)
        return node


def _setter(key: str) -> Callable[..., Any]:
    def set_value(self: OpAttributes, value: Any) -> OpAttributes:
        return self._set(**{key: value})

    return set_value


def _getter(key: str) -> Callable[..., Any]:
    def get_value(self: OpAttributes) -> Any:
        value = self._values.get(key, self.op.attrs[key].default if key in self.op.attrs else None)
        return list(value) if isinstance(value, tuple | list) else value

    return get_value
