"""Block scaling."""

from collections.abc import Sequence

import numpy as np

from ...graph.errors import bad_buffer
from ...graph.node import Node
from ...graph.tensor import TensorAttributes
from ...graph.types import DataType
from ...ops.quantization import (
    TILE_ROWS,
    ScaleOrder,
    block_scale_dequantize,
    block_scale_quantize,
    block_sizes,
    largest_value,
    quantized_axis,
    rounds_scales_up,
)
from ...ops.token_scales import TokenScales, token_scales
from ...runtime import host_memory
from .reduction import row_groups
from .values import Values, computes, round_to


def _in_index_order(
    stored: np.ndarray, scale: TensorAttributes, blocks: Sequence[int], joined: bool = False
) -> np.ndarray:
    if not scale.reordering:
        return stored
    order = ScaleOrder.of(scale, blocks, joined)
    return stored.transpose(order.to_memory).reshape(order.tiled).transpose(order.untile).reshape(scale.dims)


def _spread(scales: np.ndarray, blocks: Sequence[int], dims: Sequence[int]) -> np.ndarray:
    for axis, (block, size) in enumerate(zip(blocks, dims)):
        if scales.shape[axis] != 1:
            scales = scales.take(np.arange(size) // block, axis)
    return scales


def element_scales(
    values: Values, scale: TensorAttributes, blocks: Sequence[int], dims: Sequence[int], joined: bool = False
) -> np.ndarray:
    """The scale of each element of a tensor of these dims, in an array that broadcasts to them."""
    stored = values.read(scale, np.float64 if scale.dtype == DataType.DOUBLE else np.float32)
    return _spread(_in_index_order(stored, scale, blocks, joined), blocks, dims)


def _ungrouped(values: Values, scales: TokenScales, blocks: Sequence[int]) -> np.ndarray:
    """A row for each token. Those before the first group get zeros."""
    scale, groups = scales.scale, row_groups(values, scales.offsets, scales.tokens)
    starts = np.cumsum([0, *(-((rows.start - rows.stop) // TILE_ROWS) * TILE_ROWS for rows in groups)]).tolist()
    if starts[-1] > scales.rows:
        raise bad_buffer(f"the groups of {scales.offsets} need {starts[-1]} rows of {scale}, which has {scales.rows}")
    used = TensorAttributes().assign(scale).set_dim([1, starts[-1], scale.dims[2]])
    if scale in values.graph.producers:
        stored = values.read(scale)[:, : starts[-1]]
    else:
        address = values.part_address(scale, 0, used.dims, scale.strides)
        stored = host_memory.read(address, scale.dtype, used.dims, scale.strides, scale.bits)
    tiled = _in_index_order(stored.astype(np.float32), used, blocks)
    plain = np.zeros((1, scales.tokens, scale.dims[2]), np.float32)
    for rows, start in zip(groups, starts):
        plain[0, rows] = tiled[0, start : start + rows.stop - rows.start]
    return plain


@computes(block_scale_dequantize)
def _dequantize(node: Node, values: Values) -> None:
    x = values.read(node["x"], np.float64 if node.compute_type == DataType.DOUBLE else np.float32)
    blocks, of_tokens = block_sizes(node), token_scales(values.graph).get(node)
    if of_tokens and of_tokens.is_grouped:
        scales = _spread(_ungrouped(values, of_tokens, blocks), blocks, x.shape)
    else:
        scales = element_scales(values, node["scale"], blocks, x.shape)
    values.write(node["y"], x * scales)


def _round_up(wanted: np.ndarray, dtype: DataType) -> np.ndarray:
    """The smallest value of the type that is not below `wanted`, or else the largest."""
    wanted = np.minimum(wanted, np.float32(largest_value(dtype)))
    nearest = round_to(wanted, dtype)
    codes = nearest.view(f"u{nearest.itemsize}")
    return (codes + (nearest.astype(np.float32) < wanted)).view(nearest.dtype).astype(np.float32)


def _each_group_on_new_tiles(scales: np.ndarray, groups: Sequence[slice]) -> np.ndarray:
    """In as many rows as `scales` has, which are enough for all groups but one that follows a closing offset."""
    parts = [np.pad(scales[0, rows], [(0, (rows.start - rows.stop) % TILE_ROWS), (0, 0)]) for rows in groups]
    return np.vstack([*parts, np.zeros_like(scales[0])])[None, : scales.shape[1]]


@computes(block_scale_quantize)
def _quantize(node: Node, values: Values) -> None:
    x, scale, blocks = values.read(node["x"], np.float32), node["scale"], block_sizes(node)
    axis = quantized_axis(node)
    if "global_scale" in node:
        x = x * values.read(node["global_scale"], np.float32).reshape(())
    padded = np.pad(np.abs(x), [(0, count * block - size) for count, block, size in zip(scale.dims, blocks, x.shape)])
    amax = padded.reshape(*scale.dims[: axis + 1], blocks[axis], *scale.dims[axis + 1 :]).max(axis + 1)
    wanted = amax / np.float32(largest_value(node["y"].dtype))
    scales = _round_up(wanted, scale.dtype) if rounds_scales_up(node) else round_to(wanted, scale.dtype).astype(x.dtype)
    divisors = _spread(scales, blocks, x.shape)
    values.write(node["y"], np.where(divisors == 0, 0, x / divisors))
    if "group_offset" in node:
        scales = _each_group_on_new_tiles(scales, row_groups(values, node["group_offset"], x.shape[1]))
    stored = np.empty_like(scales)
    stored.flat[_in_index_order(np.arange(scales.size).reshape(scale.dims), scale, blocks)] = scales
    values.write(scale, stored)
