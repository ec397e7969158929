"""The `__all__` of a package whose names come, in part, from the op declarations."""

from collections.abc import Mapping
from types import ModuleType
from typing import Any


def exported_names(namespace: Mapping[str, Any], *also: str) -> list[str]:
    """All that the package's `__init__` binds, short of private names and modules, and `also` these."""
    bound = (name for name, value in namespace.items() if not (name.startswith("_") or isinstance(value, ModuleType)))
    return sorted((*bound, *also))
