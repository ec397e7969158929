"""Block scaling. Dequantizing is an expression, so it fuses into the kernel that reads it."""

from collections.abc import Iterable, Sequence

from .....graph.layout import stride_order
from .....graph.node import Node
from .....graph.tensor import TensorAttributes
from .....graph.types import DataType
from .....ops.matmul import matmul
from .....ops.moe import moe_grouped_matmul
from .....ops.quantization import (
    block_counts,
    block_scale_dequantize,
    block_scale_quantize,
    block_sizes,
    quantized_axis,
    rounds_scales_up,
)
from .....ops.token_scales import token_scales
from .....runtime.targets import Target
from ...codegen.accessors import Space
from ...configs.elementwise import QuantizeConfig, quantize_configs
from ...fusion.planner import Planner, lowers
from ...fusion.steps import Step
from ...ir.dtypes import FORMATS
from ...ir.expressions import Epilogue, Expr, RoundUp, apply, load
from ...ir.launch import Launch
from ...ir.primitives import Op
from ...ir.scalars import cdiv, extent, power_of_two, size
from ...ir.views import INT32_LIMIT, View, temporary
from .grouped import regroup_scales, ungrouped_scales
from .scales import element_scales, in_index_order, spread_scales


def _fits_bfloat16(planner: Planner, node: Node) -> bool:
    """Whether y only goes to the matrix units, and bfloat16 has all of its bits unless it is below 2^-126."""
    x, scale = (FORMATS[node[port].dtype].significand for port in ("x", "scale"))
    bits = x if scale == 1 else x + scale
    is_multiplied = all(reader.op in (matmul, moe_grouped_matmul) for reader in planner.readers[node["y"]])
    return bits <= 8 and is_multiplied and node["y"].is_virtual and node["y"].dtype == DataType.FLOAT


@lowers(block_scale_dequantize)
def _dequantize(node: Node, planner: Planner) -> None:
    x, dtype = node["x"], DataType.DOUBLE if node.compute_type == DataType.DOUBLE else DataType.FLOAT
    if node["scale"].reordering and (of_tokens := token_scales(planner.graph).get(node)):
        plain = ungrouped_scales(planner, node, of_tokens)
        scales = spread_scales(plain, TensorAttributes().set_dim(plain.dims), block_sizes(node), x.dims)
    else:
        scales = element_scales(planner, node["scale"], block_sizes(node), x.dims)
    y = planner.operands(x.dims, [x])[0].to(dtype) * scales.to(dtype)
    planner.define(node["y"], y.to(DataType.BFLOAT16) if _fits_bfloat16(planner, node) else y)


class Quantize(Step[QuantizeConfig]):
    def __init__(self, node: Node, x: Expr, scale: TensorAttributes, scales: View, target: Target) -> None:
        dims, blocks = node["x"].dims, block_sizes(node)
        self.node, self.x, self.target = node, x, target
        self.epilogue = Epilogue(dims)
        self.block = min(node.attr("block_size"), power_of_two(dims[quantized_axis(node)]))
        axis = quantized_axis(node) if max(blocks) > 1 else len(dims) - 1
        order = stride_order(dims, node["x"].strides)
        others = [other for other in order if other != axis]
        # Reordered scales are padded along the rows of each matrix, so the matrices cannot be one run of rows.
        outer = [other for other in others if scale.reordering and other < len(dims) - 2]
        groups = outer, [other for other in others if other not in outer], [axis]
        self.space, self.along_rows = Space(dims, *groups, uniform=1), order[-1] != axis
        view, parts = in_index_order(scales, scale, blocks)
        scale_groups = ([piece for each in group for piece in parts[each]] for group in groups)
        self.scale_space, self.scales = Space(view.dims, *scale_groups, uniform=1), Epilogue(view.dims)
        self.scales.stores.append((self.scales.result(DataType.FLOAT).to(view.dtype), view))

    def choices(self) -> Sequence[QuantizeConfig]:
        return quantize_configs(self.block, self.scale_space.sizes[2], self.along_rows, self.target)

    def launches(self, config: QuantizeConfig) -> Iterable[Launch]:
        (_, rows, length), (matrices, scale_rows, blocks) = self.space.sizes, self.scale_space.sizes
        scale_type, amax = self.node["scale"].dtype, Epilogue(())
        wanted = apply(Op.DIV_RN, amax.result(DataType.FLOAT), float(FORMATS[self.node["y"].dtype].largest))
        nearest = wanted.to(scale_type).to(DataType.FLOAT)
        scale_of = RoundUp(DataType.FLOAT, (wanted,), scale_type) if rounds_scales_up(self.node) else nearest
        arguments = {
            "x": self.space.reader(self.x),
            "scale_of": Space(()).mapper(amax, scale_of),
            "s": self.scale_space.writer(self.scales),
            "y": self.space.writer(self.epilogue),
            "rows": (extent if self.along_rows else size)(rows),
            "length": extent(length, wide=(blocks + config.n) * self.block >= INT32_LIMIT),
            "scale_rows": (extent if self.along_rows else size)(scale_rows),
            "blocks": size(blocks),
            "BLOCK": self.block,
            "BM": config.m,
            "BN": config.n,
            "BK": config.k,
            "POWERS_OF_TWO": scale_type == DataType.FP8_E8M0,
        }
        programs = matrices * cdiv(scale_rows, config.m) * cdiv(blocks, config.n)
        yield Launch("quantization.kernels.quantize", programs, config, arguments, nonnegative_offsets=True)


@lowers(block_scale_quantize)
def _quantize(node: Node, planner: Planner) -> None:
    scale, x = node["scale"], planner.read(node["x"]).to(DataType.FLOAT)
    if "global_scale" in node:
        x *= planner.read(node["global_scale"]).to(DataType.FLOAT)
    scales = planner.destination(scale)
    if scale.reordering and scales.strides[-2:] != scale.strides[-2:]:
        scales = temporary(scale.dims, scale.dtype, scale.strides)
    plain, written = scale, scales
    if "group_offset" in node:
        written = temporary(block_counts(node["x"].dims, block_sizes(node)), scale.dtype)
        plain = TensorAttributes().set_dim(written.dims)
    step = Quantize(node, x, plain, written, planner.target)
    planner.add(step, step.epilogue, writes=[written])
    if "group_offset" in node:
        regroup_scales(planner, node, written, scales)
    planner.define(node["y"], step.epilogue.result(DataType.FLOAT))
    planner.define(scale, load(scales))
