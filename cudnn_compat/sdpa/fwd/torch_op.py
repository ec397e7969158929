"""`sdpa` is `cudnn.sdpa_torch`. Importing this defines `torch.ops.cudnn.sdpa_fwd` and `sdpa_bwd`."""

from ..._torch import cudnn_ops  # noqa: F401
from ..._torch.sdpa import sdpa

__all__ = ["sdpa"]
