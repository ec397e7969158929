"""The mixture-of-experts methods of `pygraph`."""

from .declaring import Declaring


class MoeOps(Declaring):
    pass
