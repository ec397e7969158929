"""The methods of `Graph` that add a node."""

from collections.abc import Callable
from copy import copy
from inspect import Parameter, Signature
from typing import Any

from ..graph.tensor import TensorAttributes
from ..program.program import Program
from . import attributes as ops
from .op_attributes import OpAttributes


def operation(kind: type[OpAttributes], takes: str, gives: str = "", also: str = "") -> Callable[..., Any]:
    """A method that takes tensors for the ports `takes`, then an object of `kind`. Ports with a `?` may be left off.

    It returns the outputs `gives` (by default all), with None for those that the node does not make; a single one is
    not put in a tuple. The optional outputs `also` are always made.
    """
    ports = takes.replace("?", "").split()
    least, results = len(ports) - takes.count("?"), gives.split() or list(kind.op.outputs)

    def add_node(self: "Operations", *arguments: Any) -> Any:
        if not (least < len(arguments) <= len(ports) + 1 and isinstance(arguments[-1], kind)):
            given = ", ".join(type(argument).__name__ for argument in arguments)
            raise TypeError(f"{kind.op.name} takes ({', '.join([*takes.split(), kind.__name__])}), not ({given})")
        tensors = {port: tensor for port, tensor in zip(ports, arguments[:-1]) if tensor is not None}
        node = copy(arguments[-1])._set(**tensors)._add_to(self._state.model, self, also.split())
        return tuple(map(node.outputs.get, results)) if len(results) > 1 else node.outputs[results[0]]

    names = ["self", *("x" if port == "in" else port for port in ports), "attributes"]
    vars(add_node)["__signature__"] = Signature([Parameter(name, Parameter.POSITIONAL_ONLY) for name in names])
    add_node.__name__, add_node.__doc__ = kind.op.name, f"Returns {', '.join(results)}. {kind.op.infer.__doc__ or ''}"
    return add_node


class Operations:
    """Results are new virtual tensors. The attributes are copied, so one object may serve for many nodes."""

    _state: Program

    pointwise = operation(ops.PointwiseAttributes, "in_0 in_1? in_2?")
    matmul = operation(ops.MatmulAttributes, "a b")
    reduction = operation(ops.ReductionAttributes, "in out?")
    softmax = operation(ops.SoftmaxAttributes, "p", "s")

    reshape = operation(ops.ReshapeAttributes, "x")
    transpose = operation(ops.TransposeAttributes, "x")
    slice = operation(ops.SliceAttributes, "x")
    concatenate = operation(ops.ConcatenateAttributes, "x")

    conv_fprop = operation(ops.ConvolutionFpropAttributes, "x w")
    conv_dgrad = operation(ops.ConvolutionDgradAttributes, "dy w")
    conv_wgrad = operation(ops.ConvolutionWgradAttributes, "dy x")
    causal_conv1d = operation(ops.CausalConv1dAttributes, "x weight bias?")
    causal_conv1d_backward = operation(ops.CausalConv1dBackwardAttributes, "dy x weight bias?")
    resample = operation(ops.ResampleFwdAttributes, "x")
    resample_fwd = operation(ops.ResampleFwdAttributes, "x", "y")
    resample_backward = operation(ops.ResampleBwdAttributes, "dy index?")

    rmsnorm = operation(ops.RMSNormAttributes, "x scale")
    rmsnorm_backward = operation(ops.RMSNormBackwardAttributes, "dy x scale inv_rms")
    layernorm = operation(ops.LayernormAttributes, "x scale bias")
    layernorm_backward = operation(ops.LayernormBackwardAttributes, "dy x scale")
    adalayernorm = operation(ops.AdaLayernormAttributes, "x scale bias")
    adalayernorm_backward = operation(ops.AdaLayernormBackwardAttributes, "dy x scale")
    instancenorm = operation(ops.InstancenormAttributes, "x scale bias")
    instancenorm_backward = operation(ops.InstancenormBackwardAttributes, "dy x scale")
    batchnorm = operation(ops.BatchnormAttributes, "x scale bias")
    batchnorm_backward = operation(ops.BatchnormBackwardAttributes, "dy x scale")
    batchnorm_inference = operation(ops.BatchnormInferenceAttributes, "x mean inv_variance scale bias")
    batchnorm_inference_variance_ext = operation(
        ops.BatchnormInferenceAttributesVarianceExt, "x mean variance scale bias epsilon"
    )
    genstats = operation(ops.GenstatsAttributes, "x")
    bn_finalize = operation(ops.BnFinalizeAttributes, "sum sq_sum scale bias epsilon accum_count")
    dbn_weight = operation(ops.DbnWeightAttributes, "dy x mean inv_variance scale")

    sdpa = operation(ops.SdpaAttributes, "q k v", "o stats")
    sdpa_backward = operation(ops.SdpaBackwardAttributes, "q k v o do stats", "dq dk dv")

    block_scale_quantize = operation(ops.BlockScaleQuantizeAttributes, "x")
    block_scale_dequantize = operation(ops.BlockScaleDequantizeAttributes, "x scale")
    moe_grouped_matmul = operation(
        ops.MoeGroupedMatmulAttributes, "token weight first_token_offset token_index? token_ks?"
    )
    moe_grouped_matmul_bwd = operation(ops.MoeGroupedMatmulBwdAttributes, "doutput token first_token_offset")
    rope = operation(ops.RopeAttributes, "x freqs")
    rope_backward = operation(ops.RopeBackwardAttributes, "dy freqs")
    rng = operation(ops.RngAttributes, "seed? offset?")

    def resample_bwd(
        self, dy: TensorAttributes, attributes: ops.ResampleBwdAttributes, index: TensorAttributes | None = None
    ) -> Any:
        """`resample_backward`, with hipDNN's name and order of arguments."""
        return self.resample_backward(dy, index, attributes)
