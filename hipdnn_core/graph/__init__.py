"""Tensors, nodes, validation and errors: plain data that imports nothing else of ours."""
