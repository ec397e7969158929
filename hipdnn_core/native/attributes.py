"""An attributes class for each op, made from its declaration. Editors read `attributes.pyi`, which is generated."""

from enum import EnumType

from ..graph.node import Api, Op
from ..ops import OPS
from .op_attributes import OpAttributes
from .setters import BASES


def _class_names(op: Op, api: Api) -> list[str]:
    camel_case = "".join(word.capitalize() for word in op.name.split("_"))
    return (api.hipdnn_names or f"{camel_case}Attributes").split()


def _make_class(op: Op, api: Api) -> type[OpAttributes]:
    base = BASES.get(op.name, OpAttributes)
    members = {"__module__": __name__, "__doc__": base.__doc__ if op.name in BASES else None}
    return type(_class_names(op, api)[0], (base,), members, op=op.name, **api.aliases)


CLASSES: dict[str, type[OpAttributes]] = {name: _make_class(op, op.api) for name, op in OPS.items() if op.api}
"""By the name of the op."""
CLASSES_BY_NAME: dict[str, type[OpAttributes]] = {
    name: kind for kind in CLASSES.values() for name in _class_names(kind.op, kind.api)
}
ENUMS: dict[str, EnumType] = {
    attr.kind.__name__: attr.kind
    for op in OPS.values()
    for attr in op.attrs.values()
    if isinstance(attr.kind, EnumType)
}
"""The enums that options take."""

globals().update(CLASSES_BY_NAME)
