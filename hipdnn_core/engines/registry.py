"""The engines that a handle offers."""

from functools import cache

from .interface import Engine


@cache
def load_engines() -> tuple[Engine, ...]:
    from .gpu.engine import GpuEngine
    from .reference.engine import ReferenceEngine

    return GpuEngine(), ReferenceEngine()
