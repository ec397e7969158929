"""Compiled kernels as text."""

from hipdnn_core import KernelCache

from .errors import translated


class kernel_cache(KernelCache):
    __doc__ = KernelCache.__doc__
    deserialize = translated(KernelCache.deserialize)


def create_kernel_cache() -> kernel_cache:
    """Give it to `pygraph` to collect compiled kernels for another machine. Graphs share kernels without one too."""
    return kernel_cache()
