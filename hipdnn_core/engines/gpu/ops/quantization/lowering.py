"""Block scaling. Dequantizing is an expression, so it fuses into the kernel that reads it."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from .....graph.layout import stride_order
from .....graph.node import Node
from .....graph.tensor import TensorAttributes
from .....graph.types import DataType
from .....ops.matmul import matmul
from .....ops.moe import moe_grouped_matmul
from .....ops.quantization import (
    TILE_ROWS,
    ScaleOrder,
    block_counts,
    block_scale_dequantize,
    block_scale_quantize,
    block_sizes,
    quantized_axis,
    rounds_scales_up,
)
from .....runtime.targets import Target
from ...codegen.accessors import Space
from ...configs.elementwise import QuantizeConfig, quantize_configs
from ...fusion.planner import Planner, lowers
from ...fusion.steps import Step
from ...ir.dtypes import FORMATS
from ...ir.expressions import Epilogue, Expr, RoundUp, Scalar, apply, index_along, load
from ...ir.launch import Config, Launch, stride
from ...ir.primitives import Op
from ...ir.scalars import Number, cdiv, extent, power_of_two, size
from ...ir.views import INT32_LIMIT, View, temporary
from ..sequences import group_rows

_REGROUPED_COLUMNS = 16


def _in_index_order(
    view: View, scale: TensorAttributes, blocks: Sequence[int], joined: bool = False
) -> tuple[View, list[list[int]]]:
    """The scales as a view with each at its own index, and for each of their axes, the view's axes that make it up."""
    rank = len(scale.dims)
    if not scale.reordering or 0 in scale.dims:
        return view, [[axis] for axis in range(rank)]
    order = ScaleOrder.of(scale, blocks, joined)
    tiled = view.transposed(order.to_memory).reshaped(order.tiled)
    assert tiled is not None
    cut = rank + 1 if order.untile[rank - 2] == rank - 2 else rank  # rows are made of three axes, and columns of two
    parts = [list(range(rank - 2, cut)), list(range(cut, rank + 3))]
    return tiled.transposed(order.untile), [[axis] for axis in range(rank - 2)] + parts


def element_scales(
    planner: Planner, scale: TensorAttributes, blocks: Sequence[int], dims: Sequence[int], joined: bool = False
) -> Expr:
    """The scale of each element of a tensor of these dims, in the scales' type. Any later step can compute it."""
    if scale.volume == 1:
        return planner.read(scale)
    tiled = slice(0 if joined else -2, None) if scale.reordering else slice(0)  # the axes whose strides must stay
    stored = planner.view(scale, fits=lambda view: view.strides[tiled] == scale.strides[tiled], strides=scale.strides)
    view, parts = _in_index_order(stored, scale, blocks, joined)
    index_type = DataType.INT64 if view.is_wide else DataType.INT32
    direct = list(stored.dims)
    terms: list[Expr] = []
    for axis, (block, part) in enumerate(zip(blocks, parts)):
        if len(part) == 1 and (block == 1 or scale.dims[axis] == 1):
            direct[axis] = min(direct[axis], dims[axis])
            continue
        direct[axis] = 1
        along = index_along(axis, dims)
        index = along.to(max(along.dtype, index_type, key=lambda dtype: dtype.bits)) // block
        *inner, outermost = reversed(part)
        for piece in inner:
            terms.append(index % view.dims[piece] * view.strides[piece])
            index //= view.dims[piece]
        terms.append(index * _stride(view, outermost, index_type))
    shift = sum(terms[1:], terms[0]) if terms else None
    strides = tuple(view.strides[part[0]] if len(part) == 1 else step for part, step in zip(parts, stored.strides))
    return load(replace(stored, dims=tuple(direct), strides=strides), shift)


def _stride(view: View, axis: int, index_type: DataType) -> Expr | int:
    """In a form that lets neighbouring scales be loaded together."""
    step = stride(view, view.strides[axis])
    return Scalar(index_type, (), replace(step, dtype=index_type)) if isinstance(step, Number) else step


def _fits_bfloat16(planner: Planner, node: Node) -> bool:
    """Whether y only goes to the matrix units, and bfloat16 has all of its bits unless it is below 2^-126."""
    x, scale = (FORMATS[node[port].dtype].significand for port in ("x", "scale"))
    bits = x if scale == 1 else x + scale
    is_multiplied = all(reader.op in (matmul, moe_grouped_matmul) for reader in planner.readers[node["y"]])
    return bits <= 8 and is_multiplied and node["y"].is_virtual and node["y"].dtype == DataType.FLOAT


@lowers(block_scale_dequantize)
def _dequantize(node: Node, planner: Planner) -> None:
    x, dtype = node["x"], DataType.DOUBLE if node.compute_type == DataType.DOUBLE else DataType.FLOAT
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
        view, parts = _in_index_order(scales, scale, blocks)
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


class _RegroupScales(Step[Config]):
    """Copies scales that are in index order into the F8_128x4 order, each group's onto new tiles."""

    def __init__(self, planner: Planner, node: Node, plain: View, tiled: View) -> None:
        offsets, (_, rows, blocks) = node["group_offset"], plain.dims
        bounds = group_rows(planner, offsets, index_along(0, [offsets.volume]), rows)
        view, parts = _in_index_order(tiled, node["scale"], block_sizes(node))
        stored = Epilogue(view.dims)
        stored.stores.append((stored.result(plain.dtype), view))
        self._grid = tiled.dims[1] // TILE_ROWS, cdiv(tiled.dims[2], _REGROUPED_COLUMNS)
        self._arguments = {
            "bounds": Space([offsets.volume], [0]).mapper(Epilogue(()), apply(Op.TUPLE, *bounds)),
            "x": Space(plain.dims, [1], [2]).reader(load(plain)),
            "y": Space(view.dims, *parts[1:]).writer(stored),
            "groups": size(offsets.volume),
            "blocks": size(blocks),
            "columns": size(tiled.dims[2]),
            "BG": power_of_two(offsets.volume),
            "BM": TILE_ROWS,
            "BN": _REGROUPED_COLUMNS,
        }

    def choices(self) -> Sequence[Config]:
        return [Config()]

    def launches(self, config: Config) -> Iterable[Launch]:
        yield Launch("quantization.kernels.regroup_scales", self._grid, config, self._arguments)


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
        planner.add(_RegroupScales(planner, node, written, scales), writes=[scales])
    planner.define(node["y"], step.epilogue.result(DataType.FLOAT))
    planner.define(scale, load(scales))
