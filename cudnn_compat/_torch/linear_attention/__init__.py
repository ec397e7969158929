"""Linear attention for PyTorch: signatures, operators, the public functions, and the adapter for fla."""
