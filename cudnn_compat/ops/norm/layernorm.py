"""Layer norm."""

from ..._torch.norms import layer_norm

__all__ = ["layer_norm"]
