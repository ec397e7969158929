"""The methods of `pygraph` that add a node: one file for each family."""

from .attention import AttentionOps
from .convolution import ConvolutionOps
from .linear_attention import LinearAttentionOps
from .matmul import MatmulOps
from .moe import MoeOps
from .norms import NormOps
from .pointwise import PointwiseOps
from .quantization import QuantizationOps
from .reduction import ReductionOps
from .rope import RopeOps
from .views import ViewOps


class Ops(
    AttentionOps,
    ConvolutionOps,
    LinearAttentionOps,
    MatmulOps,
    MoeOps,
    NormOps,
    PointwiseOps,
    QuantizationOps,
    ReductionOps,
    RopeOps,
    ViewOps,
):
    """All the families."""


OP_METHODS = frozenset(name for name in dir(Ops) if not name.startswith("_"))
