"""NVIDIA's C++ frontend API, line for line: `from cudnn_compat import cudnn_frontend as fe`.

Calls return an `error_t` and fill their out-parameters: a list, a bytearray, a `Tensor_attributes`, or an `Out`.
"""

from fractions import Fraction as cudnnFraction_t

from hipdnn_core import AttentionImplementation as AttentionImplementation_t
from hipdnn_core import BuildPlanPolicy as BuildPlanPolicy_t
from hipdnn_core import CausalConv1dActivation as CausalConv1dActivation_t
from hipdnn_core import ConvolutionMode as ConvolutionMode_t
from hipdnn_core import DataType as DataType_t
from hipdnn_core import DiagonalAlignment as DiagonalAlignment_t
from hipdnn_core import Error as error_t
from hipdnn_core import ErrorCode as error_code_t
from hipdnn_core import HeuristicMode as HeurMode_t
from hipdnn_core import MoeGroupedMatmulMode as MoeGroupedMatmulMode_t
from hipdnn_core import NormFwdPhase as NormFwdPhase_t
from hipdnn_core import NumericalNote as NumericalNote_t
from hipdnn_core import Out, create_handle
from hipdnn_core import PaddingMode as PaddingMode_t
from hipdnn_core import PointwiseMode as PointwiseMode_t
from hipdnn_core import ReductionMode as ReductionMode_t
from hipdnn_core import ResampleMode as ResampleMode_t
from hipdnn_core import ReshapeMode as ReshapeMode_t
from hipdnn_core import RngDistribution as RngDistribution_t
from hipdnn_core import TensorReordering as TensorReordering_t

from . import detail, graph
from ._types import BehaviorNote_t, KernelCache, Knob, KnobType_t

__all__ = [
    "AttentionImplementation_t",
    "BehaviorNote_t",
    "BuildPlanPolicy_t",
    "CausalConv1dActivation_t",
    "ConvolutionMode_t",
    "DataType_t",
    "DiagonalAlignment_t",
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
