"""The block-scaling methods of `pygraph`."""

from .declaring import Declaring


class QuantizationOps(Declaring):
    pass
