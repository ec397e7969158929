"""Every private name of PyTorch that we lean on."""

import torch


def current_stream(ordinal: int) -> int:
    """The address of torch's current stream on a GPU. The public way takes several microseconds."""
    return torch._C._cuda_getCurrentRawStream(ordinal)
