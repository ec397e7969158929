"""The GPU engine: lower, fuse, choose tiles, compile. The only place that imports Triton, and only to compile."""
