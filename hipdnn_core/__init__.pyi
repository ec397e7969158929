# Generated from the op declarations by `python -m tests.regenerate`. Do not edit.
from typing import Any
from .engines.interface import BehaviorNote, Candidate, Engine, NumericalNote, Plan, PlanStep, Sharing, engine_id_of, resolve_scalar
from .engines.knobs import FloatConstraint, IntConstraint, Knob, KnobSetting, KnobValueType, StringConstraint
from .engines.registry import PluginLoadingMode
from .exports import exported_names as _exported_names
from .graph.errors import ErrorCode, GraphError
from .graph.layout import packed_strides
from .graph.model import GraphModel, OpGraph
from .graph.node import Node
from .graph.tensor import ScalarType, TensorAttributes
from .graph.types import DataType, TensorReordering
from .native import attributes as _attributes
from .native.graph import BuildPlanPolicy, Graph, HeuristicMode
from .native.handles import create_handle, get_loaded_engine_plugin_paths, set_engine_plugin_paths
from .native.op_attributes import OpAttributes
from .native.operation import operation
from .native.results import Error, Out, returns_error
from .ops import OPS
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
from hipdnn_core.native.attributes import AdaLayernormAttributes as AdaLayernormAttributes
from hipdnn_core.native.attributes import AdaLayernormBackwardAttributes as AdaLayernormBackwardAttributes
from hipdnn_core.ops.attention import AttentionImplementation as AttentionImplementation
from hipdnn_core.native.attributes import BatchnormAttributes as BatchnormAttributes
from hipdnn_core.native.attributes import BatchnormBackwardAttributes as BatchnormBackwardAttributes
from hipdnn_core.native.attributes import BatchnormInferenceAttributes as BatchnormInferenceAttributes
from hipdnn_core.native.attributes import BatchnormInferenceAttributesVarianceExt as BatchnormInferenceAttributesVarianceExt
from hipdnn_core.native.attributes import BlockScaleDequantizeAttributes as BlockScaleDequantizeAttributes
from hipdnn_core.native.attributes import BlockScaleQuantizeAttributes as BlockScaleQuantizeAttributes
from hipdnn_core.native.attributes import BnFinalizeAttributes as BnFinalizeAttributes
from hipdnn_core.ops.causal_conv1d import CausalConv1dActivation as CausalConv1dActivation
from hipdnn_core.native.attributes import CausalConv1dAttributes as CausalConv1dAttributes
from hipdnn_core.native.attributes import CausalConv1dBackwardAttributes as CausalConv1dBackwardAttributes
from hipdnn_core.native.attributes import ConcatenateAttributes as ConcatenateAttributes
from hipdnn_core.native.attributes import ConvolutionDgradAttributes as ConvDgradAttributes
from hipdnn_core.native.attributes import ConvolutionFpropAttributes as ConvFpropAttributes
from hipdnn_core.native.attributes import ConvolutionWgradAttributes as ConvWgradAttributes
from hipdnn_core.native.attributes import ConvolutionDgradAttributes as ConvolutionDgradAttributes
from hipdnn_core.native.attributes import ConvolutionFpropAttributes as ConvolutionFpropAttributes
from hipdnn_core.ops.convolution import ConvolutionMode as ConvolutionMode
from hipdnn_core.native.attributes import ConvolutionWgradAttributes as ConvolutionWgradAttributes
from hipdnn_core.native.attributes import DbnWeightAttributes as DbnWeightAttributes
from hipdnn_core.ops.attention import DiagonalAlignment as DiagonalAlignment
from hipdnn_core.ops.linear_attention import GateDomain as GateDomain
from hipdnn_core.native.attributes import Gdn2Attributes as Gdn2Attributes
from hipdnn_core.native.attributes import Gdn2BwdAttributes as Gdn2BwdAttributes
from hipdnn_core.native.attributes import Gdn2SummaryAttributes as Gdn2SummaryAttributes
from hipdnn_core.native.attributes import Gdn2SummaryBwdAttributes as Gdn2SummaryBwdAttributes
from hipdnn_core.native.attributes import GdnAttributes as GdnAttributes
from hipdnn_core.native.attributes import GdnBwdAttributes as GdnBwdAttributes
from hipdnn_core.native.attributes import GdnSummaryAttributes as GdnSummaryAttributes
from hipdnn_core.native.attributes import GdnSummaryBwdAttributes as GdnSummaryBwdAttributes
from hipdnn_core.native.attributes import GdpAttributes as GdpAttributes
from hipdnn_core.native.attributes import GdpBwdAttributes as GdpBwdAttributes
from hipdnn_core.native.attributes import GdpSummaryAttributes as GdpSummaryAttributes
from hipdnn_core.native.attributes import GdpSummaryBwdAttributes as GdpSummaryBwdAttributes
from hipdnn_core.native.attributes import GenstatsAttributes as GenstatsAttributes
from hipdnn_core.native.attributes import InstancenormAttributes as InstancenormAttributes
from hipdnn_core.native.attributes import InstancenormBackwardAttributes as InstancenormBackwardAttributes
from hipdnn_core.native.attributes import KdaAttributes as KdaAttributes
from hipdnn_core.native.attributes import KdaBwdAttributes as KdaBwdAttributes
from hipdnn_core.native.attributes import KdaSummaryAttributes as KdaSummaryAttributes
from hipdnn_core.native.attributes import KdaSummaryBwdAttributes as KdaSummaryBwdAttributes
from hipdnn_core.native.attributes import LayernormAttributes as LayernormAttributes
from hipdnn_core.native.attributes import LayernormBackwardAttributes as LayernormBackwardAttributes
from hipdnn_core.native.attributes import Mamba2Attributes as Mamba2Attributes
from hipdnn_core.native.attributes import Mamba2BwdAttributes as Mamba2BwdAttributes
from hipdnn_core.native.attributes import Mamba2SummaryAttributes as Mamba2SummaryAttributes
from hipdnn_core.native.attributes import Mamba2SummaryBwdAttributes as Mamba2SummaryBwdAttributes
from hipdnn_core.native.attributes import MatmulAttributes as MatmulAttributes
from hipdnn_core.native.attributes import MoeGroupedMatmulAttributes as MoeGroupedMatmulAttributes
from hipdnn_core.native.attributes import MoeGroupedMatmulBwdAttributes as MoeGroupedMatmulBwdAttributes
from hipdnn_core.ops.moe import MoeGroupedMatmulMode as MoeGroupedMatmulMode
from hipdnn_core.ops.norms import NormFwdPhase as NormFwdPhase
from hipdnn_core.ops.resample import PaddingMode as PaddingMode
from hipdnn_core.native.attributes import PointwiseAttributes as PointwiseAttributes
from hipdnn_core.ops.pointwise import PointwiseMode as PointwiseMode
from hipdnn_core.native.attributes import RMSNormAttributes as RMSNormAttributes
from hipdnn_core.native.attributes import RMSNormBackwardAttributes as RMSNormBackwardAttributes
from hipdnn_core.native.attributes import ReductionAttributes as ReductionAttributes
from hipdnn_core.ops.reduction import ReductionMode as ReductionMode
from hipdnn_core.native.attributes import ResampleBwdAttributes as ResampleBwdAttributes
from hipdnn_core.native.attributes import ResampleFwdAttributes as ResampleFwdAttributes
from hipdnn_core.ops.resample import ResampleMode as ResampleMode
from hipdnn_core.native.attributes import ReshapeAttributes as ReshapeAttributes
from hipdnn_core.ops.views import ReshapeMode as ReshapeMode
from hipdnn_core.native.attributes import RngAttributes as RngAttributes
from hipdnn_core.ops.rng import RngDistribution as RngDistribution
from hipdnn_core.native.attributes import RopeAttributes as RopeAttributes
from hipdnn_core.native.attributes import RopeBackwardAttributes as RopeBackwardAttributes
from hipdnn_core.native.attributes import SdpaAttributes as SdpaAttributes
from hipdnn_core.native.attributes import SdpaBackwardAttributes as SdpaBackwardAttributes
from hipdnn_core.native.attributes import SliceAttributes as SliceAttributes
from hipdnn_core.native.attributes import SoftmaxAttributes as SoftmaxAttributes
from hipdnn_core.native.attributes import TransposeAttributes as TransposeAttributes
__all__ = [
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
    "GateDomain",
    "Gdn2Attributes",
    "Gdn2BwdAttributes",
    "Gdn2SummaryAttributes",
    "Gdn2SummaryBwdAttributes",
    "GdnAttributes",
    "GdnBwdAttributes",
    "GdnSummaryAttributes",
    "GdnSummaryBwdAttributes",
    "GdpAttributes",
    "GdpBwdAttributes",
    "GdpSummaryAttributes",
    "GdpSummaryBwdAttributes",
    "GenstatsAttributes",
    "Graph",
    "GraphError",
    "GraphModel",
    "Handle",
    "HeuristicMode",
    "InstancenormAttributes",
    "InstancenormBackwardAttributes",
    "IntConstraint",
    "KdaAttributes",
    "KdaBwdAttributes",
    "KdaSummaryAttributes",
    "KdaSummaryBwdAttributes",
    "KernelCache",
    "Knob",
    "KnobSetting",
    "KnobValueType",
    "LayernormAttributes",
    "LayernormBackwardAttributes",
    "Mamba2Attributes",
    "Mamba2BwdAttributes",
    "Mamba2SummaryAttributes",
    "Mamba2SummaryBwdAttributes",
    "MatmulAttributes",
    "MoeGroupedMatmulAttributes",
    "MoeGroupedMatmulBwdAttributes",
    "MoeGroupedMatmulMode",
    "Node",
    "NormFwdPhase",
    "NumericalNote",
    "OPS",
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
    "Sharing",
    "SliceAttributes",
    "SoftmaxAttributes",
    "StringConstraint",
    "TARGETS",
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
