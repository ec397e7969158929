"""The convolution methods of `pygraph`."""

from .declaring import Declaring


class ConvolutionOps(Declaring):
    pass
