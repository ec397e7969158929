"""The classes and functions behind NVIDIA's Python API."""
