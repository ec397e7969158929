"""Causal conv1d on dense or packed sequences, with their states."""
