"""Each family's lowering, beside its Triton code in `kernels`. Only compiling and interpreting import `kernels`."""

import importlib
import pkgutil


def import_lowerings(package: str = __name__) -> None:
    """Each registers its ops with the planner."""
    for module in pkgutil.iter_modules(importlib.import_module(package).__path__):
        if module.name != "kernels":
            (import_lowerings if module.ispkg else importlib.import_module)(f"{package}.{module.name}")
