"""Triton functions. Only compiling and interpreting import them."""
