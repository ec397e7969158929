# Generated from the op declarations by `python -m tests.regenerate`. Do not edit.
from typing import Any
from typing import Any as _Any
from numpy import float16 as half
from hipdnn_core import DataType as _DataType
from hipdnn_core import ScalarType, TensorAttributes
from hipdnn_core import TensorAttributes as Tensor_attributes
from hipdnn_core import internal as _core
from . import _attributes, attn
from ._attributes import DiagonalBandMask_attributes
from ._graph import Graph
from hipdnn_core.native.attributes import AdaLayernormAttributes as AdaLayernorm_attributes
from hipdnn_core.native.attributes import AdaLayernormBackwardAttributes as AdaLayernorm_backward_attributes
from hipdnn_core.native.attributes import BnFinalizeAttributes as BN_finalize_attributes
from hipdnn_core.native.attributes import BatchnormAttributes as Batchnorm_attributes
from hipdnn_core.native.attributes import BatchnormBackwardAttributes as Batchnorm_backward_attributes
from hipdnn_core.native.attributes import BatchnormInferenceAttributes as Batchnorm_inference_attributes
from hipdnn_core.native.attributes import BatchnormInferenceAttributesVarianceExt as Batchnorm_inference_variance_ext_attributes
from hipdnn_core.native.attributes import BlockScaleDequantizeAttributes as Block_scale_dequantize_attributes
from hipdnn_core.native.attributes import BlockScaleQuantizeAttributes as Block_scale_quantize_attributes
from hipdnn_core.native.attributes import CausalConv1dAttributes as Causal_conv1d_attributes
from hipdnn_core.native.attributes import CausalConv1dBackwardAttributes as Causal_conv1d_backward_attributes
from hipdnn_core.native.attributes import ConcatenateAttributes as Concatenate_attributes
from hipdnn_core.native.attributes import ConvolutionDgradAttributes as Conv_dgrad_attributes
from hipdnn_core.native.attributes import ConvolutionFpropAttributes as Conv_fprop_attributes
from hipdnn_core.native.attributes import ConvolutionWgradAttributes as Conv_wgrad_attributes
from hipdnn_core.native.attributes import DbnWeightAttributes as DBN_weight_attributes
from hipdnn_core.native.attributes import Gdn2Attributes as Gdn2_attributes
from hipdnn_core.native.attributes import Gdn2BwdAttributes as Gdn2_bwd_attributes
from hipdnn_core.native.attributes import Gdn2SummaryAttributes as Gdn2_summary_attributes
from hipdnn_core.native.attributes import Gdn2SummaryBwdAttributes as Gdn2_summary_bwd_attributes
from hipdnn_core.native.attributes import GdnAttributes as Gdn_attributes
from hipdnn_core.native.attributes import GdnBwdAttributes as Gdn_bwd_attributes
from hipdnn_core.native.attributes import GdnSummaryAttributes as Gdn_summary_attributes
from hipdnn_core.native.attributes import GdnSummaryBwdAttributes as Gdn_summary_bwd_attributes
from hipdnn_core.native.attributes import GdpAttributes as Gdp_attributes
from hipdnn_core.native.attributes import GdpBwdAttributes as Gdp_bwd_attributes
from hipdnn_core.native.attributes import GdpSummaryAttributes as Gdp_summary_attributes
from hipdnn_core.native.attributes import GdpSummaryBwdAttributes as Gdp_summary_bwd_attributes
from hipdnn_core.native.attributes import GenstatsAttributes as Genstats_attributes
from hipdnn_core.native.attributes import InstancenormAttributes as Instancenorm_attributes
from hipdnn_core.native.attributes import InstancenormBackwardAttributes as Instancenorm_backward_attributes
from hipdnn_core.native.attributes import KdaAttributes as Kda_attributes
from hipdnn_core.native.attributes import KdaBwdAttributes as Kda_bwd_attributes
from hipdnn_core.native.attributes import KdaSummaryAttributes as Kda_summary_attributes
from hipdnn_core.native.attributes import KdaSummaryBwdAttributes as Kda_summary_bwd_attributes
from hipdnn_core.native.attributes import LayernormAttributes as Layernorm_attributes
from hipdnn_core.native.attributes import LayernormBackwardAttributes as Layernorm_backward_attributes
from hipdnn_core.native.attributes import Mamba2Attributes as Mamba2_attributes
from hipdnn_core.native.attributes import Mamba2BwdAttributes as Mamba2_bwd_attributes
from hipdnn_core.native.attributes import Mamba2SummaryAttributes as Mamba2_summary_attributes
from hipdnn_core.native.attributes import Mamba2SummaryBwdAttributes as Mamba2_summary_bwd_attributes
from hipdnn_core.native.attributes import MatmulAttributes as Matmul_attributes
from hipdnn_core.native.attributes import MoeGroupedMatmulAttributes as Moe_grouped_matmul_attributes
from hipdnn_core.native.attributes import MoeGroupedMatmulBwdAttributes as Moe_grouped_matmul_bwd_attributes
from hipdnn_core.native.attributes import PointwiseAttributes as Pointwise_attributes
from hipdnn_core.native.attributes import ReductionAttributes as Reduction_attributes
from cudnn_compat.cudnn_frontend.graph._attributes import Resample_attributes as Resample_attributes
from hipdnn_core.native.attributes import ResampleBwdAttributes as Resample_backward_attributes
from hipdnn_core.native.attributes import ReshapeAttributes as Reshape_attributes
from hipdnn_core.native.attributes import RMSNormAttributes as Rmsnorm_attributes
from cudnn_compat.cudnn_frontend.graph._attributes import Rmsnorm_backward_attributes as Rmsnorm_backward_attributes
from hipdnn_core.native.attributes import RngAttributes as Rng_attributes
from cudnn_compat.cudnn_frontend.graph._attributes import RoPE_attributes as RoPE_attributes
from cudnn_compat.cudnn_frontend.graph._attributes import RoPE_backward_attributes as RoPE_backward_attributes
from cudnn_compat.cudnn_frontend.graph._attributes import SDPA_attributes as SDPA_attributes
from cudnn_compat.cudnn_frontend.graph._attributes import SDPA_backward_attributes as SDPA_backward_attributes
from cudnn_compat.cudnn_frontend.graph._attributes import SDPA_attributes as SDPA_fp8_attributes
from cudnn_compat.cudnn_frontend.graph._attributes import SDPA_backward_attributes as SDPA_fp8_backward_attributes
from cudnn_compat.cudnn_frontend.graph._attributes import SDPA_attributes as Scaled_dot_product_flash_attention_attributes
from cudnn_compat.cudnn_frontend.graph._attributes import SDPA_backward_attributes as Scaled_dot_product_flash_attention_backward_attributes
from hipdnn_core.native.attributes import SliceAttributes as Slice_attributes
from hipdnn_core.native.attributes import SoftmaxAttributes as Softmax_attributes
from hipdnn_core.native.attributes import TransposeAttributes as Transpose_attributes
nv_bfloat16: Any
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
    "Gdn2_attributes",
    "Gdn2_bwd_attributes",
    "Gdn2_summary_attributes",
    "Gdn2_summary_bwd_attributes",
    "Gdn_attributes",
    "Gdn_bwd_attributes",
    "Gdn_summary_attributes",
    "Gdn_summary_bwd_attributes",
    "Gdp_attributes",
    "Gdp_bwd_attributes",
    "Gdp_summary_attributes",
    "Gdp_summary_bwd_attributes",
    "Genstats_attributes",
    "Graph",
    "Instancenorm_attributes",
    "Instancenorm_backward_attributes",
    "Kda_attributes",
    "Kda_bwd_attributes",
    "Kda_summary_attributes",
    "Kda_summary_bwd_attributes",
    "Layernorm_attributes",
    "Layernorm_backward_attributes",
    "Mamba2_attributes",
    "Mamba2_bwd_attributes",
    "Mamba2_summary_attributes",
    "Mamba2_summary_bwd_attributes",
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
