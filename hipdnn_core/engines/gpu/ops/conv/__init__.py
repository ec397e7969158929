"""Convolution as an implicit GEMM, and depthwise convolution."""
