# Generated from the op declarations by `python -m tests.regenerate`. Do not edit.
from typing import Any
from fractions import Fraction as cudnnFraction_t
from hipdnn_core import BuildPlanPolicy as BuildPlanPolicy_t
from hipdnn_core import Error as error_t
from hipdnn_core import ErrorCode as error_code_t
from hipdnn_core import HeuristicMode as HeurMode_t
from hipdnn_core import NumericalNote as NumericalNote_t
from hipdnn_core import Out, create_handle
from hipdnn_core import TensorReordering as TensorReordering_t
from hipdnn_core import internal as _core
from . import detail, graph
from ._types import BehaviorNote_t, KernelCache, Knob, KnobType_t
from hipdnn_core.ops.attention import AttentionImplementation as AttentionImplementation_t
from hipdnn_core.ops.causal_conv1d import CausalConv1dActivation as CausalConv1dActivation_t
from hipdnn_core.ops.convolution import ConvolutionMode as ConvolutionMode_t
from hipdnn_core.graph.types import DataType as DataType_t
from hipdnn_core.ops.attention import DiagonalAlignment as DiagonalAlignment_t
from hipdnn_core.ops.linear_attention import GateDomain as GateDomain_t
from hipdnn_core.ops.moe import MoeGroupedMatmulMode as MoeGroupedMatmulMode_t
from hipdnn_core.ops.norms import NormFwdPhase as NormFwdPhase_t
from hipdnn_core.ops.resample import PaddingMode as PaddingMode_t
from hipdnn_core.ops.pointwise import PointwiseMode as PointwiseMode_t
from hipdnn_core.ops.reduction import ReductionMode as ReductionMode_t
from hipdnn_core.ops.resample import ResampleMode as ResampleMode_t
from hipdnn_core.ops.views import ReshapeMode as ReshapeMode_t
from hipdnn_core.ops.rng import RngDistribution as RngDistribution_t
__all__ = [
    "AttentionImplementation_t",
    "BehaviorNote_t",
    "BuildPlanPolicy_t",
    "CausalConv1dActivation_t",
    "ConvolutionMode_t",
    "DataType_t",
    "DiagonalAlignment_t",
    "GateDomain_t",
    "HeurMode_t",
    "KernelCache",
    "Knob",
    "KnobType_t",
    "MoeGroupedMatmulMode_t",
    "NormFwdPhase_t",
    "NumericalNote_t",
    "Out",
    "PaddingMode_t",
    "PointwiseMode_t",
    "ReductionMode_t",
    "ResampleMode_t",
    "ReshapeMode_t",
    "RngDistribution_t",
    "TensorReordering_t",
    "create_handle",
    "cudnnFraction_t",
    "detail",
    "error_code_t",
    "error_t",
    "graph",
]
