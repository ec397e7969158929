"""Lets a Gluon kernel call functions that are written in Triton, the generated ones included.

Gluon wants a layout wherever a tensor is made. Its `AutoLayout`, which takes the layout from the tensor's uses, is made
the default for the length of a compile.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

from triton.experimental.gluon._runtime import GluonASTSource
from triton.experimental.gluon.language._semantic import GluonSemantic


@contextmanager
def gluon_source(*arguments: Any) -> Iterator[Any]:
    """Takes what Triton's `ASTSource` does."""
    arange, full = GluonSemantic.arange, GluonSemantic.full
    with (
        patch.object(GluonSemantic, "arange", lambda self, start, end, layout=None: arange(self, start, end, layout)),
        patch.object(GluonSemantic, "full", lambda self, *given, layout=None: full(self, *(*given, layout)[:4])),
    ):
        yield GluonASTSource(*arguments)
