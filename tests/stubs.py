"""Writes the `.pyi` files through which editors and type checkers see what is made from the op declarations."""

import ast
import importlib
import inspect
from enum import EnumType
from pathlib import Path

from hipdnn_core.graph.node import ints
from hipdnn_core.native import attributes
from hipdnn_core.native.op_attributes import OpAttributes
from hipdnn_core.native.operation import arguments_of, parameter_name, results_of

HEADER = "# Generated from the op declarations by `python -m tests.regenerate`. Do not edit."
OPERAND = "_Operand = TensorAttributes | float | np.generic"
COMMON_IMPORTS = [
    "from collections.abc import Iterable",
    "import numpy as np",
    "from hipdnn_core import TensorAttributes",
]


def all_stubs():
    """The text of each stub, by its path."""
    makers = {
        "hipdnn_core": package_stub,
        "hipdnn_core.native.attributes": attributes_stub,
        "hipdnn_core.native.operations": operations_stub,
        "cudnn_compat.cudnn_frontend": package_stub,
        "cudnn_compat.cudnn_frontend.graph": package_stub,
        "cudnn_compat._python.node_types": node_types_stub,
        "cudnn_compat._python.ops.linear_attention": linear_attention_methods_stub,
        "cudnn_compat.linear_attention.ops": functions_stub,
    }
    stubs = {}
    for name, make in makers.items():
        module = importlib.import_module(name)
        stubs[Path(module.__file__).with_suffix(".pyi")] = "\n".join([HEADER, *make(module), ""])
    return stubs


def package_stub(package):
    """The package's own imports, an import for each class that the declarations add, and `__all__`."""
    yield "from typing import Any"
    imported = set()
    for statement in ast.parse(inspect.getsource(package)).body:
        if isinstance(statement, ast.ImportFrom):
            imported |= {alias.asname or alias.name for alias in statement.names}
            yield ast.unparse(statement)
    for name in package.__all__:
        if name not in imported:
            value = vars(package).get(name)
            yield f"from {value.__module__} import {value.__name__} as {name}" if value else f"{name}: Any"
    yield from ["__all__ = [", *(f'    "{name}",' for name in package.__all__), "]"]


def attributes_stub(module):
    yield from ["from enum import EnumType", "from typing import Any, Self", *COMMON_IMPORTS]
    yield from (f"from {kind.__module__} import {name}" for name, kind in sorted(module.ENUMS.items()))
    yield from ["from . import setters", "from .op_attributes import OpAttributes", OPERAND]
    yield from (f"{name}: {kind}" for name, kind in module_annotations(module))
    for kind in module.CLASSES.values():
        base = "OpAttributes" if kind.__base__ is OpAttributes else f"setters.{kind.__base__.__name__}"
        yield f"\nclass {kind.__name__}({base}):"
        keys = {key: key for key in (*kind.op.inputs, *kind.op.outputs, *kind.op.attrs)} | kind.api.aliases
        for name, key in keys.items():
            if f"set_{name}" in vars(kind):
                yield f"    def set_{name}(self, value: {given_type(kind, key)} | None) -> Self: ..."
            if f"get_{name}" in vars(kind):
                yield f"    def get_{name}(self) -> {held_type(kind.op, key)}: ..."
        aliases = [name for name, named in module.CLASSES_BY_NAME.items() if named is kind and name != kind.__name__]
        yield from (f"{name} = {kind.__name__}" for name in aliases)


def operations_stub(module):
    yield from ["from typing import Any, overload", *COMMON_IMPORTS, "from hipdnn_core.internal import Program"]
    yield from ["from . import attributes as ops", OPERAND, "\nclass Operations:", "    _state: Program"]
    for name, kind in attributes.CLASSES.items():
        words = arguments_of(kind)
        parameters = [parameter(kind, word.removesuffix("?")) for word in words]
        results = [held_type(kind.op, port, always=not kind.op.outputs[port].optional) for port in results_of(kind)]
        returned = f"tuple[{', '.join(results)}]" if len(results) > 1 else results[0]
        counts = range(sum(not word.endswith("?") for word in words), len(words) + 1)
        for count in counts:
            if len(counts) > 1:
                yield "    @overload"
            listed = ", ".join(["self", *parameters[:count], f"attributes: ops.{kind.__name__}", "/"])
            yield f"    def {name}({listed}) -> {returned}:"
            yield f'        """{getattr(module.Operations, name).__doc__.splitlines()[0].strip()}"""'


def node_types_stub(module):
    yield from ["from enum import Enum", "\nclass NodeType(Enum):"]
    yield from (f"    {member.name} = {member.value}" for member in module.NodeType)
    yield from (f"\n{name}: {kind}" for name, kind in module_annotations(module))


def linear_attention_methods_stub(module):
    yield from ["from typing import Any", "from hipdnn_core import GateDomain", "from ..tensors import tensor"]
    yield from ["from .base import OpFamily", "NVIDIA_NAMES: dict[str, str]"]
    yield from ["def gate_domain_named(name: str) -> GateDomain: ...", "\nclass LinearAttentionOps(OpFamily):"]
    for op in module.linear_attention.LINEAR_ATTENTION_OPS:
        method = getattr(module.LinearAttentionOps, op.name)
        kinds = {name: "str" if name == "gate_domain" else attr.kind.__name__ for name, attr in op.attrs.items()}
        names = list(inspect.signature(method).parameters)[1:-3]
        listed = ", ".join(f"{name}: {kinds.get(name, 'tensor')} | None = None" for name in names)
        keywords = 'name: str = "", compute_data_type: Any = None, out_dims: Any = None'
        yield f"    def {op.name}(self, {listed}, *, {keywords}) -> list[tensor | Any]:"
        yield f'        """{method.__doc__}"""'


def functions_stub(module):
    yield from ["from typing import Any", "import torch", f"__all__ = {module.__all__}"]
    for name in module.__all__:
        function = getattr(module, name)
        yield from [f"def {name}{inspect.signature(function)} -> Any:", f'    """{function.__doc__}"""']


def module_annotations(module):
    statements = ast.parse(inspect.getsource(module)).body
    return [(each.target.id, ast.unparse(each.annotation)) for each in statements if isinstance(each, ast.AnnAssign)]


def parameter(kind, port):
    optional = (kind.op.inputs.get(port) or kind.op.outputs[port]).optional or port in kind.op.outputs
    return f"{parameter_name(port)}: {given_type(kind, port)}{' | None' * optional}"


def given_type(kind, key):
    """What a setter takes."""
    op = kind.op
    if key in op.inputs:
        return "Iterable[TensorAttributes]" if op.inputs[key].variadic else "_Operand"
    if key in op.outputs:
        return "TensorAttributes"
    if op.attrs[key].kind is ints:
        return "Iterable[Any]" if f"{key}_denominator" in op.attrs else "Iterable[int]"  # the first may hold fractions
    return op.attrs[key].kind.__name__


def held_type(op, key, always=False):
    """What a getter gives. `| Any` stands for "or None", as in typeshed: a caller who knows need not check."""
    if key in op.attrs:
        attr = op.attrs[key]
        assert attr.kind in (bool, int, float, str, ints) or isinstance(attr.kind, EnumType), key
        name = "list[int]" if attr.kind is ints else attr.kind.__name__
        always = attr.default is not None
    else:
        name = "list[TensorAttributes]" if key in op.inputs and op.inputs[key].variadic else "TensorAttributes"
    return name if always else f"{name} | Any"
