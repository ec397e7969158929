"""The attention methods of `pygraph`."""

from .declaring import Declaring


class AttentionOps(Declaring):
    pass
