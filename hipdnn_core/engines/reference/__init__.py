"""The NumPy engine: the default without a GPU, and the oracle for the GPU engine."""
