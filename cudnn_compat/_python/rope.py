"""The rotary-embedding methods of `pygraph`."""

from .declaring import Declaring


class RopeOps(Declaring):
    pass
