"""The rearranging methods of `pygraph`."""

from .declaring import Declaring


class ViewOps(Declaring):
    pass
