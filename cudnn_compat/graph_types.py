"""Where cudnn-frontend 1.35 keeps these two."""

from ._python.node_types import NodeType
from ._python.tensors import tensor as Tensor

__all__ = ["NodeType", "Tensor"]
