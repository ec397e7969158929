"""Layer norm and RMS norm."""

from ..._torch.norms import layer_norm, rms_norm

__all__ = ["layer_norm", "rms_norm"]
