"""The reduction methods of `pygraph`."""

from .declaring import Declaring


class ReductionOps(Declaring):
    pass
