"""The C++ `cudnn_frontend::graph` namespace. Where cuDNN and hipDNN agree, a class is the native one."""

from typing import Any

from numpy import float16 as half

from hipdnn_core import AdaLayernormAttributes as AdaLayernorm_attributes
from hipdnn_core import AdaLayernormBackwardAttributes as AdaLayernorm_backward_attributes
from hipdnn_core import BatchnormAttributes as Batchnorm_attributes
from hipdnn_core import BatchnormBackwardAttributes as Batchnorm_backward_attributes
from hipdnn_core import BatchnormInferenceAttributes as Batchnorm_inference_attributes
from hipdnn_core import BatchnormInferenceAttributesVarianceExt as Batchnorm_inference_variance_ext_attributes
from hipdnn_core import BlockScaleDequantizeAttributes as Block_scale_dequantize_attributes
from hipdnn_core import BlockScaleQuantizeAttributes as Block_scale_quantize_attributes
from hipdnn_core import BnFinalizeAttributes as BN_finalize_attributes
from hipdnn_core import CausalConv1dAttributes as Causal_conv1d_attributes
from hipdnn_core import CausalConv1dBackwardAttributes as Causal_conv1d_backward_attributes
from hipdnn_core import ConcatenateAttributes as Concatenate_attributes
from hipdnn_core import ConvolutionDgradAttributes as Conv_dgrad_attributes
from hipdnn_core import ConvolutionFpropAttributes as Conv_fprop_attributes
from hipdnn_core import ConvolutionWgradAttributes as Conv_wgrad_attributes
from hipdnn_core import DataType, ScalarType, TensorAttributes
from hipdnn_core import DbnWeightAttributes as DBN_weight_attributes
from hipdnn_core import GenstatsAttributes as Genstats_attributes
from hipdnn_core import InstancenormAttributes as Instancenorm_attributes
from hipdnn_core import InstancenormBackwardAttributes as Instancenorm_backward_attributes
from hipdnn_core import LayernormAttributes as Layernorm_attributes
from hipdnn_core import LayernormBackwardAttributes as Layernorm_backward_attributes
from hipdnn_core import MatmulAttributes as Matmul_attributes
from hipdnn_core import MoeGroupedMatmulAttributes as Moe_grouped_matmul_attributes
from hipdnn_core import MoeGroupedMatmulBwdAttributes as Moe_grouped_matmul_bwd_attributes
from hipdnn_core import PointwiseAttributes as Pointwise_attributes
from hipdnn_core import ReductionAttributes as Reduction_attributes
from hipdnn_core import ResampleBwdAttributes as Resample_backward_attributes
from hipdnn_core import ReshapeAttributes as Reshape_attributes
from hipdnn_core import RMSNormAttributes as Rmsnorm_attributes
from hipdnn_core import RngAttributes as Rng_attributes
from hipdnn_core import SliceAttributes as Slice_attributes
from hipdnn_core import SoftmaxAttributes as Softmax_attributes
from hipdnn_core import TensorAttributes as Tensor_attributes
from hipdnn_core import TransposeAttributes as Transpose_attributes

from . import attn
from ._attributes import (
    DiagonalBandMask_attributes,
    Resample_attributes,
    Rmsnorm_backward_attributes,
    RoPE_attributes,
    RoPE_backward_attributes,
    SDPA_attributes,
    SDPA_backward_attributes,
)
from ._graph import Graph

SDPA_fp8_attributes = Scaled_dot_product_flash_attention_attributes = SDPA_attributes
SDPA_fp8_backward_attributes = Scaled_dot_product_flash_attention_backward_attributes = SDPA_backward_attributes

__all__ = [
    "AdaLayernorm_attributes",
    "AdaLayernorm_backward_attributes",
    "BN_finalize_attributes",
    "Batchnorm_attributes",
    "Batchnorm_backward_attributes",
    "Batchnorm_inference_attributes",
    "Batchnorm_inference_variance_ext_attributes",
    "Block_scale_dequantize_attributes",
    "Block_scale_quantize_attributes",
    "Causal_conv1d_attributes",
    "Causal_conv1d_backward_attributes",
    "Concatenate_attributes",
    "Conv_dgrad_attributes",
    "Conv_fprop_attributes",
    "Conv_wgrad_attributes",
    "DBN_weight_attributes",
    "DiagonalBandMask_attributes",
    "Genstats_attributes",
    "Graph",
    "Instancenorm_attributes",
    "Instancenorm_backward_attributes",
    "Layernorm_attributes",
    "Layernorm_backward_attributes",
    "Matmul_attributes",
    "Moe_grouped_matmul_attributes",
    "Moe_grouped_matmul_bwd_attributes",
    "Pointwise_attributes",
    "Reduction_attributes",
    "Resample_attributes",
    "Resample_backward_attributes",
    "Reshape_attributes",
    "Rmsnorm_attributes",
    "Rmsnorm_backward_attributes",
    "Rng_attributes",
    "RoPE_attributes",
    "RoPE_backward_attributes",
    "SDPA_attributes",
    "SDPA_backward_attributes",
    "SDPA_fp8_attributes",
    "SDPA_fp8_backward_attributes",
    "ScalarType",
    "Scaled_dot_product_flash_attention_attributes",
    "Scaled_dot_product_flash_attention_backward_attributes",
    "Slice_attributes",
    "Softmax_attributes",
    "TensorAttributes",
    "Tensor_attributes",
    "Transpose_attributes",
    "attn",
    "half",
    "nv_bfloat16",
]


def __getattr__(name: str) -> Any:
    if name == "nv_bfloat16":  # its package is slow to import
        return DataType.BFLOAT16.numpy.type
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
