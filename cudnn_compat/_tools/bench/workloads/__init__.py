"""What the benchmark runs. Declaring a workload needs neither a GPU nor torch, and allocates no data."""

from hipdnn_core import OpGraph

from .attention import Attention, AttentionBackward, PagedAttention, RaggedAttention
from .base import Declaration, Workload
from .convolution import Convolution, DataGradient, WeightGradient
from .linear_attention import LINEAR
from .matmul import BiasGelu, Fp8Matmul, Matmul, Swiglu
from .memory import BatchNormRelu, Norm, NormBackward, SiluMul
from .models import MODELS, drawn

__all__ = ["LISTED", "MODELS", "OTHER", "WORKLOADS", "Declaration", "Workload", "drawn", "graph_of", "group_of"]

LISTED: dict[str, Workload] = {
    "gemm/square": Matmul(4096, 4096, 4096),
    "gemm/bias_gelu": BiasGelu(8192, 14336, 4096),
    "gemm/swiglu": Swiglu(4096, 14336, 4096),
    "gemm/skinny": Matmul(16, 14336, 4096),
    "gemm/batched": Matmul(512, 512, 64, batch=96),
    "conv/3x3_56": Convolution(56, 64, 64, 3, bias_relu=True),
    "conv/3x3_14": Convolution(14, 256, 256, 3, bias_relu=True),
    "conv/1x1": Convolution(56, 256, 64, 1, bias_relu=True),
    "conv/stem": Convolution(224, 3, 64, 7, stride=2),
    "conv/depthwise": Convolution(28, 192, 192, 7, groups=192),
    "conv/nchw": Convolution(28, 128, 128, 3, layout="NCHW"),
    "conv/dgrad": DataGradient(28, 128, 128, 3),
    "conv/wgrad": WeightGradient(28, 128, 128, 3),
    "attention/fwd_causal": Attention(4, 32, 8, 4096, 4096, 128, causal=True),
    "attention/fwd_full": Attention(16, 16, 16, 1024, 1024, 64),
    "attention/decode": Attention(32, 32, 8, 1, 8192, 128),
    "attention/bwd_causal": AttentionBackward(4, 32, 8, 4096, 4096, 128, causal=True),
    "memory/rms_fwd": Norm("RMS", 16384, 4096),
    "memory/rms_bwd": NormBackward("RMS", 16384, 4096),
    "memory/ln_fwd": Norm("layer", 32768, 1600),
    "memory/ln_bwd": NormBackward("layer", 32768, 1600),
    "memory/bn_relu": BatchNormRelu(128, 256, 56),
    "memory/silu_mul": SiluMul(8192, 14336),
}
"""The workloads on which the kernels were first tuned."""

OTHER: dict[str, Workload] = {
    "gemm/odd": Matmul(3001, 2999, 3003),
    "gemm/uneven": BiasGelu(5000, 3000, 1000),
    "gemm/deep": Matmul(256, 256, 65536),
    "gemm/thin": Matmul(65536, 64, 1024),
    "gemm/small": Matmul(1024, 1024, 1024),
    "gemm/one_row": Matmul(1, 4096, 14336),
    "gemm/fp8": Fp8Matmul(8192, 8192, 4096),
    "conv/odd": Convolution(35, 48, 72, 5, batch=50, bias_relu=True),
    "conv/3x3_7": Convolution(7, 512, 512, 3, bias_relu=True),
    "conv/strided": Convolution(56, 128, 128, 3, stride=2),
    "conv/strided_dgrad": DataGradient(56, 128, 128, 3, stride=2),
    "conv/strided_wgrad": WeightGradient(56, 128, 128, 3, stride=2),
    "conv/grouped": Convolution(28, 256, 256, 3, groups=32),
    "conv/grouped_dgrad": DataGradient(28, 256, 256, 3, groups=32),
    "conv/grouped_wgrad": WeightGradient(28, 256, 256, 3, groups=32),
    "attention/odd": Attention(6, 12, 12, 1531, 1531, 96, causal=True),
    "attention/short_keys": Attention(8, 16, 16, 4096, 77, 64),
    "attention/long_decode": Attention(1, 32, 8, 1, 131072, 128),
    "attention/ragged": RaggedAttention(12, 16, 16, 3072, 3072, 128, causal=True),
    "attention/paged": PagedAttention(32, 32, 8, 1, 4096, 128),
    "attention/bwd_full": AttentionBackward(16, 16, 16, 1024, 1024, 64),
    "memory/narrow_rms": Norm("RMS", 1048576, 64),
    "memory/narrow_ln_bwd": NormBackward("layer", 262144, 128),
    "memory/wide_ln": Norm("layer", 1024, 32768),
    "memory/odd_ln": Norm("layer", 32768, 1001),
    "memory/nchw_bn_relu": BatchNormRelu(128, 256, 56, "NCHW"),
    "memory/odd_silu_mul": SiluMul(8191, 4104),
}
"""Other shapes of the same families, scored apart. They show whether the tile rules hold beyond the listed ones."""

WORKLOADS = LISTED | OTHER | MODELS | LINEAR


def group_of(name: str) -> str:
    groups = {"models": MODELS, "listed": LISTED, "other": OTHER, "linear": LINEAR}
    return next((group for group, members in groups.items() if name in members), "drawn")


def graph_of(name: str) -> OpGraph:
    """The core's graph of a workload, which can be built for any target."""
    return WORKLOADS[name].declared().lowered()
