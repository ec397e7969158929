"""The table of cases: small graphs, at least one for each op, that `verify`, `matrix` and the tests all run.

Each module here adds the rows of one family.
"""

import importlib
import pkgutil

from .table import CASES, FLOATS, LAYOUTS, Builder, Case, case

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")

__all__ = ["CASES", "FLOATS", "LAYOUTS", "Builder", "Case", "case"]
