"""The parameters of kernels and the fields of their records, read from the source so that Triton is not imported."""

import ast
from collections.abc import Collection
from functools import cache
from pathlib import Path
from typing import NamedTuple

_OPS = Path(__file__).parent.parent / "ops"


class Signature(NamedTuple):
    name: str
    required: frozenset[str]
    optional: frozenset[str]

    def __contains__(self, parameter: object) -> bool:
        return parameter in self.required or parameter in self.optional

    def check(self, given: Collection[str]) -> None:
        if unknown := sorted(name for name in given if name not in self):
            raise TypeError(f"{self.name} has no parameter {', '.join(unknown)}")
        if missing := sorted(self.required.difference(given)):
            raise TypeError(f"{self.name} is given no {', '.join(missing)}")


@cache
def signature_of(path: str) -> Signature:
    """`path` names a function or a NamedTuple below `gpu.ops`."""
    module, _, name = path.rpartition(".")
    match _definitions(module).get(name):
        case ast.FunctionDef(args=parameters):
            names = [parameter.arg for parameter in parameters.args]
            required = len(names) - len(parameters.defaults)
            return Signature(path, frozenset(names[:required]), frozenset(names[required:]))
        case ast.ClassDef(body=body):
            defaults = {ast.unparse(line.target): line.value for line in body if isinstance(line, ast.AnnAssign)}
            optional = frozenset(field for field, default in defaults.items() if default)
            return Signature(path, frozenset(defaults) - optional, optional)
    raise TypeError(f"{module} defines no {name}")


@cache
def _definitions(module: str) -> dict[str, ast.AST]:
    tree = ast.parse(_OPS.joinpath(*module.split(".")).with_suffix(".py").read_bytes())
    return {each.name: each for each in tree.body if isinstance(each, ast.FunctionDef | ast.ClassDef)}
