"""What `cudnn_compat` needs of the core beyond its public API. These names may change in any release.

Those that release 0.1.0 exported from `hipdnn_core` are still there as well.
"""

from .engines.knobs import WORKSPACE_LIMIT
from .exports import exported_names
from .graph.errors import UnsetTypeError
from .graph.model import GraphModel
from .graph.naming import describe_graph
from .graph.node import Op
from .graph.tensor import DEFAULT_ALIGNMENT
from .graph.types import NUMPY_TYPES
from .graph.validation import check_tensor, preview
from .native.attributes import CLASSES as ATTRIBUTE_CLASSES
from .native.attributes import ENUMS as OPTION_ENUMS
from .native.operation import operation
from .native.results import returns_error
from .ops import linear_attention
from .ops.attention import describe_masks
from .ops.custom_reduction import add_custom_reduction
from .ops.score_mod import traced_score_mods
from .ops.sizes import Family
from .program.executable import Executable
from .program.plans import PlanEntry
from .program.program import Program
from .program.recording import recorded_knobs
from .runtime import disk_cache
from .runtime.buffers import data_type_of, layout_of
from .runtime.dynamo import not_traced
from .runtime.gpu_graphs import record_gpu_graph
from .runtime.rocm import load_libraries, mapped_hips
from .runtime.scratch import scratch_memory
from .wire.files import read_graph_file

__all__ = [
    "ATTRIBUTE_CLASSES",
    "DEFAULT_ALIGNMENT",
    "NUMPY_TYPES",
    "OPTION_ENUMS",
    "WORKSPACE_LIMIT",
    "Executable",
    "Family",
    "GraphModel",
    "Op",
    "PlanEntry",
    "Program",
    "UnsetTypeError",
    "add_custom_reduction",
    "check_tensor",
    "data_type_of",
    "describe_graph",
    "describe_masks",
    "disk_cache",
    "exported_names",
    "layout_of",
    "linear_attention",
    "load_libraries",
    "mapped_hips",
    "not_traced",
    "operation",
    "preview",
    "read_graph_file",
    "record_gpu_graph",
    "recorded_knobs",
    "returns_error",
    "scratch_memory",
    "traced_score_mods",
]
