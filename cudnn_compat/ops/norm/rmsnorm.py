"""RMS norm."""

from ..._torch.norms import rms_norm

__all__ = ["rms_norm"]
