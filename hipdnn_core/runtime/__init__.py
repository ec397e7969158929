"""Devices, buffers and kernel launch. The only place that imports CuPy, and only on first use."""
