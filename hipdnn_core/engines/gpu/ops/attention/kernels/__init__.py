"""Attention's Triton code."""
