"""Layers of real models, and new shapes of the same kinds."""

from functools import partial
from itertools import cycle
from random import Random

from .attention import Attention, AttentionBackward, Fp8Attention, PagedAttention
from .base import Workload
from .convolution import Convolution, DataGradient, FloatConvolution, WeightGradient
from .matmul import FloatMatmul, Fp8Matmul, GeluAux, GeluBackward, Matmul, Residual, WeightOnly
from .memory import AddRmsNorm, BatchNormBackward, ColumnSums, InstanceNorm
from .moe import GroupedMatmul

_Inference = partial(Attention, saves_stats=False)
_Paged = partial(PagedAttention, page=16, padded=True)

MODELS: dict[str, Workload] = {
    "gemm/linear_dgrad": Matmul(8192, 4096, 11008, b_major="row"),
    "gemm/linear_wgrad": Matmul(4096, 11008, 8192, a_major="column", b_major="row"),
    "gemm/bert_wgrad": Matmul(768, 3072, 16384, a_major="column", b_major="row"),
    "gemm/decode_128": Matmul(128, 6144, 4096),
    "gemm/decode_512": Matmul(512, 4096, 4096),
    "gemm/gpt2_head": Matmul(4096, 50304, 768),
    "gemm/float32": FloatMatmul(4096, 4096, 4096),
    "gemm/residual": Residual(16384, 1024, 1024),
    "gemm/gelu_aux": GeluAux(16384, 4096, 1024),
    "gemm/dgelu_dbias": GeluBackward(16384, 4096, 1024),
    "gemm/fp8_prefill": Fp8Matmul(4096, 7168, 2048),
    "gemm/fp8_decode": Fp8Matmul(64, 14336, 4096),
    "gemm/weight_only": WeightOnly(32, 14336, 4096),
    "moe/mixtral": GroupedMatmul(8, 8192, 14336, 4096),
    "moe/qwen": GroupedMatmul(128, 32768, 1536, 2048),
    "moe/decode": GroupedMatmul(64, 256, 2816, 2048),
    "conv/resnet_batch_1": Convolution(14, 256, 256, 3, batch=1),
    "conv/vae": Convolution(512, 128, 128, 3, batch=1),
    "conv/video_vae": Convolution((8, 120, 208), 96, 96, 3, batch=1),
    "conv/whisper": Convolution((1, 3000), 1280, 1280, (1, 3), batch=16),
    "conv/atrous": Convolution(33, 2048, 256, 3, batch=8, dilation=6),
    "conv/patches": Convolution(224, 3, 768, 16, stride=16, padding=0),
    "conv/mobilenet": Convolution(56, 144, 144, 3, stride=2, groups=144),
    "conv/mobilenet_wgrad": WeightGradient(14, 384, 384, 3, groups=384),
    "conv/wgrad_14": WeightGradient(14, 256, 256, 3, batch=256),
    "conv/wgrad_7": WeightGradient(7, 512, 512, 3, batch=256),
    "conv/upsample": DataGradient(64, 128, 256, 4, stride=2, batch=32, padding=1),
    "conv/float32": FloatConvolution(28, 128, 128, 3, batch=64),
    "attention/flux": _Inference(1, 24, 24, 4608, 4608, 128),
    "attention/vit": _Inference(256, 12, 12, 197, 197, 64),
    "attention/siglip": _Inference(32, 16, 16, 729, 729, 72),
    "attention/sd15": _Inference(4, 8, 8, 4096, 4096, 40),
    "attention/gemma": _Inference(2, 16, 8, 4096, 4096, 256, causal=True),
    "attention/mla": _Inference(1, 64, 64, 4096, 4096, 192, causal=True, value_size=128),
    "attention/window": _Inference(2, 32, 8, 8192, 8192, 128, causal=True, window=1024),
    "attention/t5_bias": _Inference(16, 16, 16, 1024, 1024, 64, bias="head"),
    "attention/hf_mask": _Inference(4, 32, 8, 2048, 2048, 128, bias="batch"),
    "attention/bert": _Inference(64, 16, 16, 512, 512, 64, padded=True, dropout=0.1),
    "attention/softcap": _Inference(4, 16, 16, 2048, 2048, 128, soft_cap=True),
    "attention/fp8": Fp8Attention(4, 32, 32, 4096, 4096, 128, causal=True),
    "attention/paged_16": _Paged(64, 32, 8, 1, 4096, 128),
    "attention/speculative": _Paged(32, 32, 8, 4, 4096, 128, causal=True),
    "attention/chunked_prefill": _Paged(4, 32, 8, 1024, 8192, 128, causal=True),
    "backward/gpt2": AttentionBackward(16, 12, 12, 1024, 1024, 64, causal=True),
    "backward/flux": AttentionBackward(1, 24, 24, 4608, 4608, 128),
    "backward/mla": AttentionBackward(1, 32, 32, 4096, 4096, 192, causal=True, value_size=128),
    "backward/gemma": AttentionBackward(2, 16, 8, 2048, 2048, 256, causal=True),
    "backward/bert": AttentionBackward(64, 16, 16, 512, 512, 64, padded=True, dropout=0.1),
    "backward/t5_bias": AttentionBackward(16, 16, 16, 1024, 1024, 64, bias="head"),
    "memory/add_rms": AddRmsNorm(8192, 4096),
    "memory/add_rms_decode": AddRmsNorm(16, 8192),
    "memory/bias_grad": ColumnSums(16384, 4096),
    "memory/bn_bwd": BatchNormBackward(128, 256, 28),
    "memory/instance_norm": InstanceNorm(8, 128, 128),
}


def drawn(count: int, seed: int) -> dict[str, Workload]:
    """Model layers picked at random, each with its sizes drawn anew. A name is that of the layer and a number."""
    random = Random(seed)
    kinds = cycle(random.sample(list(MODELS), len(MODELS)))
    return {f"{name}#{number}": MODELS[name].varied(random) for number, name in zip(range(1, count + 1), kinds)}
