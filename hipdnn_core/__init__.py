"""A hipDNN-style graph core. The names exported here and by `hipdnn_core.testing` are public; submodules are not."""

from .engines.interface import (
    BehaviorNote,
    Candidate,
    Engine,
    NumericalNote,
    Plan,
    PlanStep,
    engine_id_of,
    resolve_scalar,
)
from .engines.knobs import FloatConstraint, IntConstraint, Knob, KnobSetting, KnobValueType, StringConstraint
from .engines.registry import PluginLoadingMode
from .graph.errors import ErrorCode, GraphError
from .graph.layout import packed_strides
from .graph.model import GraphModel, OpGraph
from .graph.node import Node
from .graph.tensor import ScalarType, TensorAttributes
from .graph.types import DataType, TensorReordering
from .native.attributes import (
    AdaLayernormAttributes,
    AdaLayernormBackwardAttributes,
    BatchnormAttributes,
    BatchnormBackwardAttributes,
    BatchnormInferenceAttributes,
    BatchnormInferenceAttributesVarianceExt,
    BlockScaleDequantizeAttributes,
    BlockScaleQuantizeAttributes,
    BnFinalizeAttributes,
    CausalConv1dAttributes,
    CausalConv1dBackwardAttributes,
    ConcatenateAttributes,
    ConvDgradAttributes,
    ConvFpropAttributes,
    ConvolutionDgradAttributes,
    ConvolutionFpropAttributes,
    ConvolutionWgradAttributes,
    ConvWgradAttributes,
    DbnWeightAttributes,
    GenstatsAttributes,
    InstancenormAttributes,
    InstancenormBackwardAttributes,
    LayernormAttributes,
    LayernormBackwardAttributes,
    MatmulAttributes,
    MoeGroupedMatmulAttributes,
    MoeGroupedMatmulBwdAttributes,
    PointwiseAttributes,
    ReductionAttributes,
    ResampleBwdAttributes,
    ResampleFwdAttributes,
    ReshapeAttributes,
    RMSNormAttributes,
    RMSNormBackwardAttributes,
    RngAttributes,
    RopeAttributes,
    RopeBackwardAttributes,
    SdpaAttributes,
    SdpaBackwardAttributes,
    SliceAttributes,
    SoftmaxAttributes,
    TransposeAttributes,
)
from .native.graph import BuildPlanPolicy, Graph, HeuristicMode
from .native.handles import create_handle, get_loaded_engine_plugin_paths, set_engine_plugin_paths
from .native.op_attributes import OpAttributes
from .native.operations import operation
from .native.results import Error, Out, returns_error
from .ops import OPS
from .ops.attention import AttentionImplementation, DiagonalAlignment
from .ops.causal_conv1d import CausalConv1dActivation
from .ops.convolution import ConvolutionMode
from .ops.moe import MoeGroupedMatmulMode
from .ops.norms import NormFwdPhase
from .ops.pointwise import PointwiseMode
from .ops.reduction import ReductionMode
from .ops.resample import PaddingMode, ResampleMode
from .ops.rng import RngDistribution
from .ops.views import ReshapeMode
from .program.autotune import AutotuneConfig, AutotuneResult
from .program.executable import Executable
from .program.handle import Handle
from .program.program import Program
from .runtime.buffers import data_type_of, layout_of
from .runtime.device import Device, DeviceKind, current_device, find_device
from .runtime.gpu_graphs import record_gpu_graph
from .runtime.kernel_cache import KernelCache
from .runtime.logs import get_global_log_level, set_global_log_level
from .runtime.scratch import scratch_memory
from .runtime.targets import TARGETS, Target, find_target
from .wire.engine_config import EngineConfig
from .wire.files import read_graph, write_graph, write_graph_json

__all__ = [
    "OPS",
    "TARGETS",
    "AdaLayernormAttributes",
    "AdaLayernormBackwardAttributes",
    "AttentionImplementation",
    "AutotuneConfig",
    "AutotuneResult",
    "BatchnormAttributes",
    "BatchnormBackwardAttributes",
    "BatchnormInferenceAttributes",
    "BatchnormInferenceAttributesVarianceExt",
    "BehaviorNote",
    "BlockScaleDequantizeAttributes",
    "BlockScaleQuantizeAttributes",
    "BnFinalizeAttributes",
    "BuildPlanPolicy",
    "Candidate",
    "CausalConv1dActivation",
    "CausalConv1dAttributes",
    "CausalConv1dBackwardAttributes",
    "ConcatenateAttributes",
    "ConvDgradAttributes",
    "ConvFpropAttributes",
    "ConvWgradAttributes",
    "ConvolutionDgradAttributes",
    "ConvolutionFpropAttributes",
    "ConvolutionMode",
    "ConvolutionWgradAttributes",
    "DataType",
    "DbnWeightAttributes",
    "Device",
    "DeviceKind",
    "DiagonalAlignment",
    "Engine",
    "EngineConfig",
    "Error",
    "ErrorCode",
    "Executable",
    "FloatConstraint",
    "GenstatsAttributes",
    "Graph",
    "GraphError",
    "GraphModel",
    "Handle",
    "HeuristicMode",
    "InstancenormAttributes",
    "InstancenormBackwardAttributes",
    "IntConstraint",
    "KernelCache",
    "Knob",
    "KnobSetting",
    "KnobValueType",
    "LayernormAttributes",
    "LayernormBackwardAttributes",
    "MatmulAttributes",
    "MoeGroupedMatmulAttributes",
    "MoeGroupedMatmulBwdAttributes",
    "MoeGroupedMatmulMode",
    "Node",
    "NormFwdPhase",
    "NumericalNote",
    "OpAttributes",
    "OpGraph",
    "Out",
    "PaddingMode",
    "Plan",
    "PlanStep",
    "PluginLoadingMode",
    "PointwiseAttributes",
    "PointwiseMode",
    "Program",
    "RMSNormAttributes",
    "RMSNormBackwardAttributes",
    "ReductionAttributes",
    "ReductionMode",
    "ResampleBwdAttributes",
    "ResampleFwdAttributes",
    "ResampleMode",
    "ReshapeAttributes",
    "ReshapeMode",
    "RngAttributes",
    "RngDistribution",
    "RopeAttributes",
    "RopeBackwardAttributes",
    "ScalarType",
    "SdpaAttributes",
    "SdpaBackwardAttributes",
    "SliceAttributes",
    "SoftmaxAttributes",
    "StringConstraint",
    "Target",
    "TensorAttributes",
    "TensorReordering",
    "TransposeAttributes",
    "create_handle",
    "current_device",
    "data_type_of",
    "engine_id_of",
    "find_device",
    "find_target",
    "get_global_log_level",
    "get_loaded_engine_plugin_paths",
    "layout_of",
    "operation",
    "packed_strides",
    "read_graph",
    "record_gpu_graph",
    "resolve_scalar",
    "returns_error",
    "scratch_memory",
    "set_engine_plugin_paths",
    "set_global_log_level",
    "write_graph",
    "write_graph_json",
]
