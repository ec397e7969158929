"""Declares a graph of the core through NVIDIA's Python API, so that `matrix` and `bench` can run it on cuDNN.

An op or an option that this API lacks keeps the core's name, so the call raises AttributeError or TypeError.
"""

from enum import Enum
from functools import partial
from typing import Any

from hipdnn_core import DataType, GateDomain, GraphModel, Node, TensorAttributes
from hipdnn_core.internal import linear_attention
from hipdnn_core.testing.builder import POINTWISE_METHODS

_POINTWISE_NAMES = {mode: name for name, mode in POINTWISE_METHODS.items()}
_ENUMS = {
    "AttentionImplementation": "attention_implementation",
    "ConvolutionMode": "convolution_mode",
    "DataType": "data_type",
    "DiagonalAlignment": "diagonal_alignment",
    "MoeGroupedMatmulMode": "moe_grouped_matmul_mode",
    "NormFwdPhase": "norm_forward_phase",
    "ReductionMode": "reduction_mode",
    "ReshapeMode": "reshape_mode",
    "TensorReordering": "tensor_reordering",
}


def _pairs(text: str) -> dict[str, str]:
    return dict(pair.split(":") for pair in text.split())


_KEYWORDS = _pairs(
    """x:input in:input dy:grad conv_mode:convolution_mode forward_phase:norm_forward_phase inv_rms:inv_variance
    prev_running_mean:in_running_mean prev_running_variance:in_running_var
    relu_lower_clip_slope:negative_slope relu_lower_clip:lower_clip relu_upper_clip:upper_clip"""
)
"""NVIDIA's keyword for a port or an option of the core, where the two differ."""
_ATTENTION = _pairs(
    """attn_mask:bias scale:attn_scale attn_scale_value:attn_scale alibi_mask:use_alibi_mask
    padding_mask:use_padding_mask causal_mask:use_causal_mask causal_mask_bottom_right:use_causal_mask_bottom_right
    page_table_k:paged_attention_k_table page_table_v:paged_attention_v_table
    max_seq_len_kv:paged_attention_max_seq_len_kv is_deterministic_algorithm:use_deterministic_algorithm
    max:score_max sum_exp:score_sum_exp dbias:dBias dsink_token:dSink_token do:dO descale_do:descale_dO
    descale_dp:descale_dP scale_dq:scale_dQ scale_dk:scale_dK scale_dv:scale_dV scale_dp:scale_dP q_t:q_T k_t:k_T
    do_t:dO_T do_f16:dO_f16 descale_q_t:descale_q_T descale_k_t:descale_k_T descale_do_t:descale_dO_T"""
)
_BAND = _pairs("left_bound:diagonal_band_left_bound right_bound:diagonal_band_right_bound")
_KEYWORDS_OF = {
    "matmul": _pairs("a:A b:B"),
    "conv_fprop": _pairs("x:image w:weight"),
    "conv_dgrad": _pairs("dy:loss w:filter"),
    "conv_wgrad": _pairs("x:image dy:loss"),
    "block_scale_dequantize": _pairs("scale:descale"),
    "concatenate": _pairs("x:inputs"),
    "rope_backward": _pairs("dy:dY"),
    "sdpa": _ATTENTION | _BAND,
    "sdpa_backward": _ATTENTION | _BAND,
    "sdpa_fp8": _ATTENTION | _pairs("score_mod:fn"),
    "sdpa_fp8_backward": _ATTENTION,
    "sdpa_mxfp8": _ATTENTION | _BAND,
    "sdpa_mxfp8_backward": _ATTENTION | _pairs("o:o_f16"),
    **{op.name: _pairs("do:dO o_pre:O_pre") for op in linear_attention.LINEAR_ATTENTION_OPS},
}
"""The same for single methods."""
_PASSED_OUTPUTS = ("max", "sum_exp", "rng_dump", "dbias", "dsink_token")
"""Attention takes these outputs as arguments."""
_DROPOUT = ("dropout_probability", "seed", "offset", "dropout_mask", "dropout_scale", "dropout_scale_inv")


def declare_on(cudnn: Any, model: GraphModel, handle: int | None = None) -> Any:
    """A `pygraph` of that module with the model's nodes. What the model leaves unset is left to the module."""
    return _Translation(cudnn, model, handle).graph


class _Translation:
    def __init__(self, cudnn: Any, model: GraphModel, handle: int | None) -> None:
        self._cudnn = cudnn
        self.graph = cudnn.pygraph(
            io_data_type=self._value(model.io_type),
            intermediate_data_type=self._value(model.intermediate_type),
            compute_data_type=self._value(model.compute_type),
            handle=handle,
        )
        self._producers = {tensor: node for node in model.nodes for tensor in node.outputs.values()}
        self._twins: dict[TensorAttributes, Any] = {}
        for tensor in model.find_tensors():
            if tensor not in self._producers:
                self._twins[tensor] = self._new_tensor(tensor)
        for tensor in self._producers:
            if not tensor.is_virtual:
                self._twin(self.graph, tensor)
        for tensor, twin in self._twins.items():
            if tensor.ragged_offset is not None:
                twin.set_ragged_offset(self._twins[tensor.ragged_offset])

    def _twin(self, graph: Any, tensor: TensorAttributes) -> Any:
        """Nodes are added on demand, so that those of a score_mod are added within its callback."""
        if tensor not in self._twins:
            self._add(graph, self._producers[tensor])
        return self._twins[tensor]

    def _new_tensor(self, tensor: TensorAttributes) -> Any:
        return self._describe(self.graph.tensor(dim=tensor.get_dim(), stride=tensor.get_stride()), tensor)

    def _describe(self, twin: Any, tensor: TensorAttributes) -> Any:
        twin.set_output(not tensor.is_virtual)
        if tensor.uid is not None and not tensor.is_virtual:
            twin.set_uid(tensor.uid)
        if tensor.dtype:
            twin.set_data_type(self._value(tensor.dtype))
        if tensor.dims:
            twin.set_dim(tensor.get_dim())
        if tensor.strides:
            twin.set_stride(tensor.get_stride())
        if tensor.get_is_pass_by_value():
            twin.set_is_pass_by_value(True)
        if tensor.reordering:
            twin.set_reordering_type(self._value(tensor.reordering))
        if tensor.ragged_offset_multiplier != 1:
            twin.set_ragged_offset_multiplier(tensor.ragged_offset_multiplier)
        return twin

    def _value(self, value: Any) -> Any:
        if isinstance(value, GateDomain):
            return value.name.lower()
        if isinstance(value, Enum):
            kind = type(value).__name__
            return getattr(getattr(self._cudnn, _ENUMS.get(kind, kind)), value.name)
        return list(value) if isinstance(value, tuple) else value

    def _add(self, graph: Any, node: Node) -> None:
        method, operands, arguments = node.op.name, [], self._arguments(graph, node)
        if method == "pointwise":
            method = _POINTWISE_NAMES[node.attr("operation")]
            operands = [arguments.pop(port) for port in node.inputs]
            is_clipped = method == "relu_backward" and "relu_upper_clip" in arguments
            if is_clipped and not arguments.pop("relu_excludes_upper_clip", False):
                raise TypeError(f"{method} passes no gradient at the upper clip itself")
        elif method.startswith("sdpa"):
            method = self._adapt_attention(node, arguments)
        elif method == "slice":
            arguments["slices"] = list(map(slice, *(arguments.pop(key) for key in ("starts", "stops", "steps"))))
        elif method == "rmsnorm_backward":
            arguments["has_dbias"] = "dbias" in node
        elif method.startswith("rope") and not arguments.pop("position_table", False):
            raise TypeError(f"{method} takes only a table of angles by position")
        keywords = _KEYWORDS | _KEYWORDS_OF.get(method, {})
        results = getattr(graph, method)(*operands, **{keywords.get(key, key): x for key, x in arguments.items()})
        twins = [twin for twin in (results if isinstance(results, list | tuple) else [results]) if twin is not None]
        for tensor, twin in zip([tensor for tensor in node.outputs.values() if tensor not in self._twins], twins):
            self._twins[tensor] = self._describe(twin, tensor)

    def _arguments(self, graph: Any, node: Node) -> dict[str, Any]:
        """By the core's names. Defaults are left out, since older versions of the API lack some options."""
        arguments = {
            key: self._value(value)
            for key, value in node.options.items()
            if key != "operation" and value != node.op.attrs[key].default
        }
        for key, port in node.op.inputs.items():
            if port.variadic and node.many(key):
                arguments[key] = [self._twin(graph, tensor) for tensor in node.many(key)]
            elif key in node.inputs and not key.endswith("score"):
                arguments[key] = self._twin(graph, node[key])
        if node.compute_type and node.op.needs_compute_type:
            arguments["compute_data_type"] = self._value(node.compute_type)
        return arguments

    def _adapt_attention(self, node: Node, arguments: dict[str, Any]) -> str:
        """Change the arguments to NVIDIA's forms, and return the method's name."""
        if dropout := tuple(arguments.pop(key) for key in _DROPOUT if key in arguments):
            arguments["dropout"] = dropout
        for keyword, port in (("score_mod", "score"), ("score_mod_bprop", "dscore")):
            if port in node:
                arguments[keyword] = partial(self._modified, node, port)
        for port in _PASSED_OUTPUTS:
            if port in node.outputs:
                arguments[port] = self._twins[node[port]] = self._new_tensor(node[port])
        if node.op.name == "sdpa":
            arguments["generate_stats"] = "stats" in node
            arguments.pop("mma_core_mode", None)
        if "descale_q" not in node:
            return node.op.name
        return node.op.name.replace(
            "sdpa", "sdpa_mxfp8" if node["descale_q"].dtype == DataType.FP8_E8M0 else "sdpa_fp8"
        )

    def _modified(self, node: Node, port: str, graph: Any, score: Any) -> Any:
        self._twins[node[port]] = score
        return self._twin(graph, node[f"modified_{port}"])
