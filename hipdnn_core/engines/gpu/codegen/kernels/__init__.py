"""Triton functions that generated code calls."""
