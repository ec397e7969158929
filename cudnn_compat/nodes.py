"""Where cudnn-frontend 1.35 keeps `Node`."""

from ._python.inspecting import Node
from .graph_types import NodeType, Tensor

__all__ = ["Node", "NodeType", "Tensor"]
