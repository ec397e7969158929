"""Grouped GEMMs for mixtures of experts."""
