"""Runs NVIDIA's own tests and samples on us."""
