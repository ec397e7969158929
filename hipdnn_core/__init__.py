"""A hipDNN-style graph core. The names exported here and by `hipdnn_core.testing` are public; submodules are not.

Each op adds its attributes class and the enums of its options. Editors read `__init__.pyi`, which is generated.
"""

from .engines.interface import (
    BehaviorNote,
    Candidate,
    Engine,
    NumericalNote,
    Plan,
    PlanStep,
    Sharing,
    engine_id_of,
    resolve_scalar,
)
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

globals().update(_attributes.CLASSES_BY_NAME | _attributes.ENUMS)
__all__ = _exported_names(globals())
