"""Causal conv1d as a PyTorch operator."""

from .._torch.causal_conv1d import causal_conv1d

__all__ = ["causal_conv1d"]
