"""Causal conv1d as PyTorch operators."""

from .._torch.causal_conv1d import causal_conv1d, causal_conv1d_nwh, causal_conv1d_update

__all__ = ["causal_conv1d", "causal_conv1d_nwh", "causal_conv1d_update"]
