"""NVIDIA's enums, with its numbers. The core takes them by name."""

from collections.abc import Iterable
from enum import Enum
from typing import Any


def members(kind: type, values: Iterable[Any]) -> list[Any]:
    """The values as a list, each of which must be of this kind."""
    found = [] if isinstance(values, str) else list(values)
    if isinstance(values, str) or not all(isinstance(member, kind) for member in found):
        raise TypeError(f"expected {kind.__name__} values, not {values!r}")
    return found


class _Enum(Enum):
    """Like a pybind11 enum: it converts to and from int, but is not one."""

    __hash__ = object.__hash__

    def __int__(self) -> int:
        return int(self.value)

    __index__ = __int__
    __repr__ = Enum.__str__


class attention_implementation(_Enum):
    AUTO = 0
    COMPOSITE = 1
    UNIFIED = 2


class behavior_note(_Enum):
    RUNTIME_COMPILATION = 1
    REQUIRES_FILTER_INT8x32_REORDER = 2
    REQUIRES_BIAS_INT8x32_REORDER = 3
    SUPPORTS_CUDA_GRAPH_NATIVE_API = 4
    CUBLASLT_DEPENDENCY = 5
    SUPPORTS_SDPA_STATS_STRIDE_OVERRIDE = 1000


class build_plan_policy(_Enum):
    HEURISTICS_CHOICE = 0
    ALL = 1


class convolution_mode(_Enum):
    CONVOLUTION = 1
    CROSS_CORRELATION = 2


class cuda_graph_retention(_Enum):
    PER_GRAPH = 0
    NONE = 1


class data_type(_Enum):
    NOT_SET = 0
    FLOAT = 1
    DOUBLE = 2
    HALF = 3
    INT8 = 4
    INT32 = 5
    INT8x4 = 6
    UINT8 = 7
    UINT8x4 = 8
    INT8x32 = 9
    BFLOAT16 = 10
    INT64 = 11
    BOOLEAN = 12
    FP8_E4M3 = 13
    FP8_E5M2 = 14
    FAST_FLOAT_FOR_FP8 = 15
    FP8_E8M0 = 16
    FP4_E2M1 = 17
    INT4 = 18
    # The fp8 types of gfx942, which NVIDIA does not have.
    FP8_E4M3_FNUZ = 1000
    FP8_E5M2_FNUZ = 1001
    # From 1.35, where it has a number that 1.23 uses for another type.
    BYTE_BOOLEAN = 1002


class diagonal_alignment(_Enum):
    TOP_LEFT = 0
    BOTTOM_RIGHT = 1


class gnn_activation_op(_Enum):
    LINEAR = 0
    RELU = 1
    SIGMOID = 2
    TANH = 3
    ELU = 4
    SCALAR = 5
    LEAKY_RELU = 6


class gnn_agg_op(_Enum):
    SUM = 0
    MEAN = 1
    MAX = 2
    MIN = 3


class heur_mode(_Enum):
    A = 0
    B = 1
    FALLBACK = 2
    OPENSOURCE = 3


class knob_type(_Enum):
    NOT_SET = 0
    SWIZZLE = 1
    TILE_SIZE = 2
    EDGE = 3
    MULTIPLY = 4
    SPLIT_K_BUF = 5
    TILEK = 6
    STAGES = 7
    REDUCTION_MODE = 8
    SPLIT_K_SLC = 9
    IDX_MODE = 10
    SPECFILT = 11
    KERNEL_CFG = 12
    WORKSPACE = 13
    TILE_CGA_M = 14
    TILE_CGA_N = 15
    BLOCK_SIZE = 16
    OCCUPANCY = 17
    ARRAY_SIZE_PER_THREAD = 18
    SPLIT_COLS = 19
    TILE_ROWS = 20
    TILE_COLS = 21
    LOAD_SIZE = 22
    CTA_COUNT = 23
    STREAM_K = 24
    SPLIT_P_SLC = 25
    TILE_M = 26
    TILE_N = 27
    WARP_SPEC_CFG = 28
    SWAP_AB = 29
    INPUT_TMA_ENABLE = 30
    OUTPUT_TMA_ENABLE = 31
    TILE_CGA = 32
    FULL_PRECISION_MATH = 33
    SPLIT_K = 34
    USE_TEX = 35
    KBLOCK = 36
    LDGA = 37
    LDGB = 38
    CHUNK_K = 39
    SPLIT_H = 40
    WINO_TILE = 41
    CTA_SPLIT_K_MODE = 42
    SLICED = 43
    SPLIT_RS = 44
    SINGLEBUFFER = 45
    LDGC = 46
    NUM_C_PER_BLOCK = 47
    SCHED_POLICY = 1000
    PACK_GQA = 1001
    SPLIT_KV = 1002
    PIPELINE_ARCH = 1003
    MMA_TILE_M = 1004
    MMA_TILE_N = 1005
    MMA_TILE_K = 1006
    CTA_GROUP = 1007
    WARPS_M = 1008
    WARPS_N = 1009
    CLUSTER_K_REDUCE = 1010
    KV_CHUNK_SPLIT = 1011
    SPLIT_KV_RUNTIME = 1012


class moe_grouped_matmul_mode(_Enum):
    NONE = 1
    GATHER = 2
    SCATTER = 3
    COMBINE = 4


class norm_forward_phase(_Enum):
    NOT_SET = 0
    INFERENCE = 1
    TRAINING = 2


class numerical_note(_Enum):
    TENSOR_CORE = 1
    DOWN_CONVERT_INPUTS = 2
    REDUCED_PRECISION_REDUCTION = 3
    FFT = 4
    NONDETERMINISTIC = 5
    WINOGRAD = 6
    WINOGRAD_TILE_4x4 = 7
    WINOGRAD_TILE_6x6 = 8
    WINOGRAD_TILE_13x13 = 9
    STRICT_NAN_PROP = 10
    FULL_PRECISION_MATH = 11
    BATCH_INVARIANT = 1000


class reduction_mode(_Enum):
    NOT_SET = 0
    ADD = 1
    MUL = 2
    MIN = 3
    MAX = 4
    AMAX = 5
    AVG = 6
    NORM1 = 7
    NORM2 = 8
    MUL_NO_ZEROS = 9


class reshape_mode(_Enum):
    VIEW_ONLY = 1
    LOGICAL = 2


class scalar_type(_Enum):
    RUNTIME_PARAM = 0
    COMPILE_TIME_CONST = 1


class tensor_reordering(_Enum):
    NONE = 0
    INT8x32 = 1
    F16x16 = 2
    F8_128x4 = 3
