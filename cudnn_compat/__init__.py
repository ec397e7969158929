"""NVIDIA's cudnn-frontend Python API over `hipdnn_core`: `import cudnn_compat as cudnn`."""

from . import datatypes
from ._alias import install
from ._python.enums import (
    attention_implementation,
    behavior_note,
    build_plan_policy,
    convolution_mode,
    data_type,
    diagonal_alignment,
    heur_mode,
    knob_type,
    moe_grouped_matmul_mode,
    norm_forward_phase,
    numerical_note,
    reduction_mode,
    reshape_mode,
    scalar_type,
    tensor_reordering,
)
from ._python.errors import cudnnGraphNotSupportedError
from ._python.handles import create_handle, destroy_handle, get_stream, set_stream
from ._python.pygraph import pygraph
from ._python.tensors import tensor
from ._python.versions import FRONTEND_VERSION, backend_version, backend_version_string
from .graph import graph, graph_cache, jit
from .wrapper import Graph

__version__ = FRONTEND_VERSION
