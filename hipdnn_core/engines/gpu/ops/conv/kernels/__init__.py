"""Convolution's Triton code."""
