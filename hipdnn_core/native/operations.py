"""A method for each op, made from its declaration. Editors read `operations.pyi`, which is generated."""

from ..program.program import Program
from .attributes import CLASSES
from .operation import operation


class Operations:
    """Results are new virtual tensors. The attributes are copied, so one object may serve for many nodes."""

    _state: Program


for _name, _kind in CLASSES.items():
    setattr(Operations, _name, operation(_kind))
setattr(Operations, "kda_ext", operation(CLASSES["kda"]))  # noqa: B010 (as one of hipDNN's branches spells it)
