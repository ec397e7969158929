"""The home of `cudnn.sdpa_torch`. NVIDIA's stand-alone attention kernels are absent."""
