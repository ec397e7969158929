"""Block scaling. Dequantizing is an expression, so it fuses into the kernel that reads it."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from ....graph.layout import stride_order
from ....graph.node import Node
from ....graph.tensor import TensorAttributes
from ....graph.types import DataType
from ....ops.matmul import matmul
from ....ops.moe import moe_grouped_matmul
from ....ops.quantization import (
    ScaleOrder,
    block_scale_dequantize,
    block_scale_quantize,
    block_sizes,
    quantized_axis,
)
from ....runtime.targets import Target
from ..access import Space
from ..expressions import Expr, Outlet, apply, index_along, literal, load, number
from ..launch import Launch, Tiles, cdiv, extent, power_of_two, size
from ..memory import INT32_LIMIT, View, temporary
from ..planner import Planner, lowers
from ..steps import Step
from ..storage import STORAGE, round_up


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
    direct, terms = list(stored.dims), []
    indices: list[Expr] = []
    for axis, (block, part) in enumerate(zip(blocks, parts)):
        if len(part) == 1 and (block == 1 or scale.dims[axis] == 1):
            direct[axis] = min(direct[axis], dims[axis])
            continue
        direct[axis], index = 1, f"{{{len(indices)}}} // {block}"
        along = index_along(axis, dims)
        indices.append(along.to(max(along.dtype, index_type, key=lambda dtype: dtype.bits)))
        *inner, outermost = reversed(part)
        for piece in inner:
            terms.append(f"{index} % {view.dims[piece]} * {view.strides[piece]}")
            index += f" // {view.dims[piece]}"
        terms.append(f"{index} * {{{len(indices)}}}")
        indices.append(number(view.strides[outermost], index_type))
    shift = apply(" + ".join(terms), index_type, *indices) if terms else None
    strides = tuple(view.strides[part[0]] if len(part) == 1 else step for part, step in zip(parts, stored.strides))
    return load(replace(stored, dims=tuple(direct), strides=strides), shift)


def _fits_bfloat16(planner: Planner, node: Node) -> bool:
    """Whether y only goes to the matrix units, and bfloat16 has all of its bits unless it is below 2^-126."""
    x, scale = (STORAGE[node[port].dtype].significand for port in ("x", "scale"))
    bits = x if scale == 1 else x + scale
    is_multiplied = all(reader.op in (matmul, moe_grouped_matmul) for reader in planner.readers[node["y"]])
    return bits <= 8 and is_multiplied and node["y"].is_virtual and node["y"].dtype == DataType.FLOAT


@lowers(block_scale_dequantize)
def _dequantize(node: Node, planner: Planner) -> None:
    x, dtype = node["x"], DataType.DOUBLE if node.compute_type == DataType.DOUBLE else DataType.FLOAT
    scales = element_scales(planner, node["scale"], block_sizes(node), x.dims)
    y = apply("{0} * {1}", dtype, planner.operands(x.dims, [x])[0].to(dtype), scales.to(dtype))
    planner.define(node["y"], y.to(DataType.BFLOAT16) if _fits_bfloat16(planner, node) else y)


class Quantize(Step):
    tunable = "m n warps"

    def __init__(self, node: Node, x: Expr, scales: View, target: Target) -> None:
        dims, scale, blocks = node["x"].dims, node["scale"], block_sizes(node)
        self.node, self.x, self.target, self.outlet = node, x, target, Outlet(dims)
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
        self.scale_space, self.scales = Space(view.dims, *scale_groups, uniform=1), Outlet(view.dims)
        self.scales.stores.append((self.scales.result(DataType.FLOAT).to(view.dtype), view))

    def choices(self) -> Sequence[Tiles]:
        blocks = self.scale_space.sizes[2]
        warps, choices = 256 // self.target.wave_size if self.target.is_amd else 4, []
        for each in (32, 16):
            elements = warps * self.target.wave_size * each
            k = power_of_two(self.block, high=elements // 64 if self.along_rows else elements)
            n = power_of_two(blocks, high=max(min(elements // k // (64 if self.along_rows else 1), 256 // k), 1))
            choices.append(Tiles(elements // k // n, n, k, warps))
        return choices

    def launches(self, tiles: Tiles) -> Iterable[Launch]:
        (_, rows, length), (matrices, scale_rows, blocks) = self.space.sizes, self.scale_space.sizes
        scale_type, amax = self.node["scale"].dtype, Outlet(())
        wanted = f"tl.div_rn({{0}}, {literal(float(STORAGE[self.node['y'].dtype].range[1]))})"
        scale_of = apply(round_up(wanted, scale_type), DataType.FLOAT, amax.result(DataType.FLOAT))
        arguments = {
            "x": self.space.reader(self.x),
            "scale_of": Space(()).mapper(amax, scale_of),
            "s": self.scale_space.writer(self.scales),
            "y": self.space.writer(self.outlet),
            "rows": (extent if self.along_rows else size)(rows),
            "length": extent(length, wide=(blocks + tiles.n) * self.block >= INT32_LIMIT),
            "scale_rows": (extent if self.along_rows else size)(scale_rows),
            "blocks": size(blocks),
            "BLOCK": self.block,
            "BM": tiles.m,
            "BN": tiles.n,
            "BK": tiles.k,
            "POWERS_OF_TWO": scale_type == DataType.FP8_E8M0,
        }
        programs = matrices * cdiv(scale_rows, tiles.m) * cdiv(blocks, tiles.n)
        yield Launch("quantization.quantize", programs, tiles, arguments, forward_only=True)


@lowers(block_scale_quantize)
def _quantize(node: Node, planner: Planner) -> None:
    scale, x = node["scale"], planner.read(node["x"]).to(DataType.FLOAT)
    scales = planner.destination(scale)
    if scale.reordering and scales.strides[-2:] != scale.strides[-2:]:
        scales = temporary(scale.dims, scale.dtype, scale.strides)
    step = Quantize(node, x, scales, planner.target)
    planner.add(step, step.outlet, writes=[scales])
    planner.define(node["y"], step.outlet.result(DataType.FLOAT))
    planner.define(scale, load(scales))
