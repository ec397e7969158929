"""Scaled dot-product attention, in the manner of FlashAttention."""
