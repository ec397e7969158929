"""Renders expressions and launches as Triton source."""
