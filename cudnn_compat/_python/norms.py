"""The normalization methods of `pygraph`."""

from .declaring import Declaring


class NormOps(Declaring):
    pass
