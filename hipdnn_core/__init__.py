"""A hipDNN-style graph core. The names exported here and by `hipdnn_core.testing` are public; submodules are not."""

from .engines.interface import BehaviorNote, Candidate, Engine, NumericalNote, Plan, PlanStep, resolve_scalar
from .engines.knobs import FloatConstraint, IntConstraint, Knob, KnobSetting, KnobValueType, StringConstraint
from .graph.errors import ErrorCode, GraphError
from .graph.layout import packed_strides
from .graph.model import GraphModel, OpGraph
from .graph.node import Node
from .graph.tensor import ScalarType, TensorAttributes
from .graph.types import DataType, TensorReordering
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
from .program.executable import Executable
from .program.handle import Handle
from .program.program import Program
from .runtime.buffers import data_type_of, layout_of
from .runtime.device import Device, DeviceKind, current_device, find_device
from .runtime.gpu_graphs import record_gpu_graph
from .runtime.targets import TARGETS, Target, find_target
from .wire.engine_config import EngineConfig
from .wire.files import read_graph, write_graph, write_graph_json

__all__ = [
    "OPS",
    "TARGETS",
    "AttentionImplementation",
    "BehaviorNote",
    "Candidate",
    "CausalConv1dActivation",
    "ConvolutionMode",
    "DataType",
    "Device",
    "DeviceKind",
    "DiagonalAlignment",
    "Engine",
    "EngineConfig",
    "ErrorCode",
    "Executable",
    "FloatConstraint",
    "GraphError",
    "GraphModel",
    "Handle",
    "IntConstraint",
    "Knob",
    "KnobSetting",
    "KnobValueType",
    "MoeGroupedMatmulMode",
    "Node",
    "NormFwdPhase",
    "NumericalNote",
    "OpGraph",
    "PaddingMode",
    "Plan",
    "PlanStep",
    "PointwiseMode",
    "Program",
    "ReductionMode",
    "ResampleMode",
    "RngDistribution",
    "ScalarType",
    "StringConstraint",
    "Target",
    "TensorAttributes",
    "TensorReordering",
    "current_device",
    "data_type_of",
    "find_device",
    "find_target",
    "layout_of",
    "packed_strides",
    "read_graph",
    "record_gpu_graph",
    "resolve_scalar",
    "write_graph",
    "write_graph_json",
]
