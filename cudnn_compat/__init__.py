"""NVIDIA's cudnn-frontend Python API over `hipdnn_core`: `import cudnn_compat as cudnn`."""

import importlib as _importlib
from typing import TYPE_CHECKING as _TYPE_CHECKING
from typing import Any as _Any

from . import _compiled_module as _compiled_module
from . import datatypes, reduction_modifiers, wrapper
from . import graph_types as graph_types
from . import nodes as nodes
from ._alias import install
from ._python.causal_conv1d import causal_conv1d_backward, causal_conv1d_forward
from ._python.devices import DeviceInfo, create_device_properties
from ._python.enums import (
    attention_implementation,
    behavior_note,
    build_plan_policy,
    convolution_mode,
    cuda_graph_retention,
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
from ._python.errors import cudnnGraphNotSupportedError, get_last_error_string
from ._python.handles import Handle, create_handle, destroy_handle, get_stream, set_stream
from ._python.identities import custom_reduction_identity
from ._python.inspecting import GraphContext, Node
from ._python.kernel_cache import create_kernel_cache
from ._python.knobs import FRONTEND_KNOB_TYPE_BASE, is_frontend_knob_type, knob
from ._python.node_types import NodeType
from ._python.pygraph import pygraph
from ._python.tensors import tensor
from ._python.versions import FRONTEND_VERSION as __version__
from ._python.versions import backend_version, backend_version_string, sdpa_capabilities
from .graph import graph, graph_cache, jit
from .wrapper import Graph

Tensor = tensor
handle = Handle

__all__ = [
    "FRONTEND_KNOB_TYPE_BASE",
    "DeviceInfo",
    "Graph",
    "GraphContext",
    "Handle",
    "Node",
    "NodeType",
    "Tensor",
    "__version__",
    "attention_implementation",
    "backend_version",
    "backend_version_string",
    "behavior_note",
    "build_plan_policy",
    "causal_conv1d_backward",
    "causal_conv1d_forward",
    "convolution_mode",
    "create_device_properties",
    "create_handle",
    "create_kernel_cache",
    "cuda_graph_retention",
    "cudnnGraphNotSupportedError",
    "custom_reduction_identity",
    "data_type",
    "datatypes",
    "destroy_handle",
    "diagonal_alignment",
    "get_last_error_string",
    "get_stream",
    "graph",
    "graph_cache",
    "handle",
    "heur_mode",
    "install",
    "is_frontend_knob_type",
    "jit",
    "knob",
    "knob_type",
    "moe_grouped_matmul_mode",
    "norm_forward_phase",
    "numerical_note",
    "pygraph",
    "reduction_mode",
    "reduction_modifiers",
    "reshape_mode",
    "scalar_type",
    "sdpa_capabilities",
    "set_stream",
    "tensor",
    "tensor_reordering",
    "wrapper",
]

if _TYPE_CHECKING:
    from . import cudnn_frontend as cudnn_frontend
    from . import experimental as experimental
    from . import fla as fla
    from . import gemm as gemm
    from . import linear_attention as linear_attention
    from . import ops as ops
    from . import torch as torch
    from .sdpa.fwd import torch_op as _torch_op

    sdpa_torch = _torch_op.sdpa
else:

    def __getattr__(name: str) -> _Any:
        """These load on first use: all but the first import torch."""
        if name in ("cudnn_frontend", "experimental", "fla", "gemm", "linear_attention", "ops", "torch"):
            return _importlib.import_module(f"{__name__}.{name}")
        if name == "sdpa_torch":
            return _importlib.import_module(f"{__name__}.sdpa.fwd.torch_op").sdpa
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
