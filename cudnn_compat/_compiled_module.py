"""The public part of NVIDIA's compiled binding. Only there does NVIDIA offer `convolution_mode`."""

from ._python.causal_conv1d import causal_conv1d_backward, causal_conv1d_forward
from ._python.devices import create_device_properties, device_properties
from ._python.enums import (
    attention_implementation,
    behavior_note,
    build_plan_policy,
    convolution_mode,
    cuda_graph_retention,
    data_type,
    diagonal_alignment,
    gnn_activation_op,
    gnn_agg_op,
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
from ._python.handles import create_handle, destroy_handle, get_stream, set_stream
from ._python.identities import custom_reduction_identity
from ._python.kernel_cache import create_kernel_cache, kernel_cache
from ._python.knobs import FRONTEND_KNOB_TYPE_BASE, is_frontend_knob_type, knob
from ._python.pygraph import pygraph
from ._python.tensors import tensor
from ._python.versions import backend_version, backend_version_string
