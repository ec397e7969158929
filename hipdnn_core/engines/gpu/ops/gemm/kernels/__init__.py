"""GEMM's Triton code."""
