"""Block scaling: each block of a tensor's elements shares one scale."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..graph.layout import Shape, broadcasts_to, is_packed, packed_strides, stride_order, strides_like
from ..graph.node import Attr, Node, ints
from ..graph.tensor import TensorAttributes
from ..graph.types import NUMPY_TYPES, DataType, TensorReordering
from .declaration import declare
from .reduction import check_group_offset

TILE_ROWS, TILE_COLUMNS = 128, 4
_UNSIGNED = (DataType.BOOLEAN, DataType.UINT8, DataType.FP8_E8M0)


@dataclass(frozen=True)
class ScaleOrder:
    """F8_128x4 as views: transpose the stored tensor by `to_memory`, reshape to `tiled`, transpose by `untile` and
    reshape to the tensor's dims, and each scale is at its own index.

    Each matrix of the last two axes is stored as row-major tiles of 128 rows by 4 columns, where columns count blocks.
    Within a tile, the scale of row r and column c is at 16 * (r % 32) + 4 * (r // 32) + c. Matrices that are `joined`
    count as one, side by side, so that each row of tiles runs through all of them.
    """

    to_memory: Shape
    tiled: Shape
    untile: Shape

    @classmethod
    def of(cls, scale: TensorAttributes, blocks: Sequence[int], joined: bool = False) -> "ScaleOrder":
        *batch, rows, columns = _rows_then_columns(blocks)
        first = len(batch)
        inner = stride_order(scale.dims[first:], scale.strides[first:])
        outer, row_tiles = list(scale.dims[:first]), 0 if joined else first
        outer.insert(row_tiles, scale.dims[rows] // TILE_ROWS)
        row_parts, column_parts = (row_tiles, first + 3, first + 2), (first + 1, first + 4)
        parts = row_parts + column_parts if rows < columns else column_parts + row_parts
        return cls(
            (*batch, *(first + axis for axis in inner)),
            (*outer, scale.dims[columns] // TILE_COLUMNS, 32, TILE_ROWS // 32, TILE_COLUMNS),
            (*(axis + joined for axis in batch), *parts),
        )


def _rows_then_columns(blocks: Sequence[int]) -> Shape:
    """The axes, with the one along which the blocks run as the last."""
    *batch, second_last, last = range(len(blocks))
    return (*batch, last, second_last) if blocks[-2] > 1 and blocks[-1] == 1 else (*batch, second_last, last)


def block_counts(dims: Sequence[int], blocks: Sequence[int]) -> Shape:
    return tuple(-(-size // block) for size, block in zip(dims, blocks))


def padded_to_tiles(counts: Sequence[int], blocks: Sequence[int]) -> Shape:
    padded = list(counts)
    for axis, tile in zip(_rows_then_columns(blocks)[-2:], (TILE_ROWS, TILE_COLUMNS)):
        padded[axis] += -padded[axis] % tile
    return tuple(padded)


def check_scales(
    node: Node, scale: TensorAttributes, x: TensorAttributes, blocks: Sequence[int], may_be_tokens: bool = False
) -> None:
    """`scale` has an entry for each block of `x`, or is shared along an axis. `blocks` has a size for each axis.

    The scales of a grouped matmul's tokens may be declared with a row for each token.
    """
    counts = block_counts(x.dims, blocks)
    need = f"{x} in blocks of {list(blocks)} needs scales of dims"
    if len(scale.dims) != len(counts) or any(size != 1 and size < count for size, count in zip(scale.dims, counts)):
        raise node.invalid(f"{need} {list(counts)}, but its scale is {scale}")
    if scale.reordering != TensorReordering.F8_128x4:
        return
    _check_tileable(node, scale, blocks)
    padded = padded_to_tiles(scale.dims, blocks)
    is_by_token = may_be_tokens and len(padded) == 3 and scale.dims == (1, x.dims[1], padded[2]) and blocks[1] == 1
    if scale.dims != padded and not is_by_token:
        raise node.invalid(f"{need} {list(padded_to_tiles(counts, blocks))} in the F8_128x4 order, not {scale}")
    if not is_packed(scale.dims[-2:], scale.strides[-2:]):
        raise node.invalid(f"{scale} is in the F8_128x4 order, so its last two dims must be packed: {scale.strides}")


def _check_tileable(node: Node, scale: TensorAttributes, blocks: Sequence[int]) -> None:
    if len(blocks) < 2 or any(block > 1 for block in blocks[:-2]):
        raise node.invalid(f"{scale} is in the F8_128x4 order, so blocks {list(blocks)} must lie in the last two dims")


def largest_value(dtype: DataType) -> float:
    return float(dtype.limits.max)


def quantized_axis(node: Node) -> int:
    axis = node.attr("axis")
    return int(-1 if axis is None else axis) % len(node["x"].dims)


def block_sizes(node: Node) -> Shape:
    """The size of a node's blocks along each axis of x."""
    rank, sizes = len(node["x"].dims), node.attr("block_size")
    if node.op is block_scale_quantize:
        return tuple(sizes if axis == quantized_axis(node) else 1 for axis in range(rank))
    return (1,) * (rank - len(sizes)) + tuple(sizes)


def rounds_scales_up(node: Node) -> bool:
    return "global_scale" not in node or node["scale"].dtype == DataType.FP8_E8M0


def grouped_scale_rows(rows: int, groups: int) -> int:
    """The most rows that scales take when each group is padded to whole tiles."""
    filled = min(rows, groups)
    return (filled + (rows - filled) // TILE_ROWS) * TILE_ROWS


def _grouped_scale_dims(node: Node, ungrouped: Shape) -> Shape:
    x, scale, offsets = node["x"], node["scale"], node["group_offset"]
    check_group_offset(node, x)
    if scale.reordering != TensorReordering.F8_128x4:
        raise node.invalid(f"with group_offset, {scale} must be in the F8_128x4 order")
    if quantized_axis(node) != len(x.dims) - 1:
        raise node.unsupported(f"with group_offset, blocks must lie along the last axis of {x}")
    if not scale.dims:
        return 1, grouped_scale_rows(x.dims[1], offsets.volume), ungrouped[2]
    least = grouped_scale_rows(x.dims[1], max(offsets.volume - 1, 1))  # the last offset may only end a group
    if len(scale.dims) != 3 or scale.dims[1] < least:
        raise node.invalid(f"{scale} needs at least {least} rows, for {x} in the groups of {offsets}")
    return 1, scale.dims[1], ungrouped[2]


@declare(
    "x scale",
    "y",
    needs_compute_type=False,
    reordered_ports="scale",
    block_size=Attr(ints, required=True),
    is_negative_scale=Attr(bool, False),
)
def block_scale_dequantize(node: Node) -> None:
    """y = x * scale. `block_size` covers the last axes. A scale always counts with its sign."""
    x, sizes = node["x"], node.attr("block_size")
    if not 0 < len(sizes) <= len(x.dims) or min(sizes) < 1:
        raise node.invalid(f"block_size {list(sizes)} must be 1 to {len(x.dims)} positive sizes, for {x}")
    check_scales(node, node["scale"], x, block_sizes(node), may_be_tokens=True)
    node.produce("y", x.dims, strides_like(x.dims, x.strides))


@declare(
    "x global_scale? group_offset?",
    "y scale",
    needs_compute_type=False,
    reordered_ports="scale",
    block_size=Attr(int, required=True),
    axis=Attr(int),
    transpose=Attr(bool, False),
)
def block_scale_quantize(node: Node) -> None:
    """scale = amax(block) / largest y, rounded up, and y = x / scale. `transpose` makes `axis` the innermost.

    `global_scale` multiplies x first, and the scale is then rounded to the nearest, as in NVFP4. With `group_offset`,
    the scales of each group of rows start on a new tile.
    """
    x, y, scale = node["x"], node["y"], node["scale"]
    if node.attr("block_size") < 1:
        raise node.invalid(f"block_size must be positive, not {node.attr('block_size')}")
    if not -len(x.dims) <= (node.attr("axis") or 0) < len(x.dims):
        raise node.invalid(f"{x} has no axis {node.attr('axis')}")
    blocks, order = block_sizes(node), stride_order(x.dims, x.strides)
    if node.attr("transpose"):
        cut = order.index(quantized_axis(node)) + 1
        order = order[cut:] + order[:cut]
    node.produce(
        "y", x.dims, packed_strides(x.dims, order) if node.attr("transpose") else strides_like(x.dims, x.strides)
    )
    dims = block_counts(x.dims, blocks)
    if scale.reordering == TensorReordering.F8_128x4:
        _check_tileable(node, scale, blocks)
        dims, order = padded_to_tiles(dims, blocks), _rows_then_columns(blocks)
    if "group_offset" in node:
        dims = _grouped_scale_dims(node, dims)
    node.produce("scale", dims, packed_strides(dims, order))
    if "global_scale" in node and not broadcasts_to(node["global_scale"].dims, (1,) * len(x.dims)):
        raise node.invalid(f"global_scale is {node['global_scale']}; it must be one element, of no more dims than {x}")
    if y.dtype not in NUMPY_TYPES or y.dtype.bits > 16 or y.dtype in _UNSIGNED:
        raise node.invalid(f"y is {y} of type {y.dtype.name}; give it a signed type of at most 16 bits")
    if scale.dtype.is_integer or scale.dtype in (DataType.FP4_E2M1, DataType.DOUBLE):
        raise node.invalid(f"scale is {scale} of type {scale.dtype.name}; it must be a float of 8 to 32 bits")
    check_scales(node, scale, x, blocks)
