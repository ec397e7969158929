"""GEMM, and what every kernel on the matrix units shares."""
