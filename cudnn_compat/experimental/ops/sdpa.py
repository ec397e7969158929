"""Attention."""

from ..._torch.attention import declare_backward, declare_forward
from ..._torch.graphs import CacheView
from ..._torch.sdpa import scaled_dot_product_attention

__all__ = ["scaled_dot_product_attention"]

# NVIDIA's tests count the entries of these.
_fprop_cache = CacheView(declare_forward)
_bprop_cache = CacheView(declare_backward)
