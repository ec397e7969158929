"""Objects that deep copies of a graph have in common."""

from typing import Any, Self


class Shared:
    """Compared by identity, or holding addresses that a copy would get wrong, so a deep copy is the object itself."""

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self
