"""Copies between scales in index order and scales in the F8_128x4 order with each group on new tiles."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from .....graph.node import Node
from .....graph.tensor import TensorAttributes
from .....ops.quantization import TILE_ROWS, block_counts, block_sizes
from .....ops.token_scales import TokenScales
from ...codegen.accessors import Space
from ...fusion.planner import Planner
from ...fusion.steps import Step
from ...ir.expressions import Epilogue, apply, index_along, load
from ...ir.launch import Config, Fused, Launch
from ...ir.primitives import Op
from ...ir.scalars import cdiv, power_of_two, size
from ...ir.views import View, temporary
from ..sequences import group_rows
from .scales import in_index_order, stored_scales

_COLUMNS = 16
_UNGROUPED_ROWS = 16
"""Of a program, which compares each with every group."""


class _Copy(Step[Config]):
    def __init__(self, kernel: str, grid: tuple[int, int], arguments: dict[str, Any]) -> None:
        self._kernel, self._grid, self._arguments = kernel, grid, arguments

    def choices(self) -> Sequence[Config]:
        return [Config()]

    def launches(self, config: Config) -> Iterable[Launch]:
        yield Launch(f"quantization.kernels.{self._kernel}", self._grid, config, self._arguments)


def _group_arguments(planner: Planner, offsets: TensorAttributes, plain: View) -> dict[str, Any]:
    _, rows, blocks = plain.dims
    bounds = group_rows(planner, offsets, index_along(0, [offsets.volume]), rows)
    return {
        "bounds": Space([offsets.volume], [0]).mapper(Epilogue(()), apply(Op.TUPLE, *bounds)),
        "groups": size(offsets.volume),
        "blocks": size(blocks),
        "BG": power_of_two(offsets.volume),
        "BN": _COLUMNS,
    }


def _writer(view: View, rows: Sequence[int], columns: Sequence[int]) -> Fused:
    epilogue = Epilogue(view.dims)
    epilogue.stores.append((epilogue.result(view.dtype), view))
    return Space(view.dims, rows, columns).writer(epilogue)


def regroup_scales(planner: Planner, node: Node, plain: View, tiled: View) -> None:
    """For a node that quantizes with a `group_offset`."""
    view, (_, rows, columns) = in_index_order(tiled, node["scale"], block_sizes(node))
    arguments = _group_arguments(planner, node["group_offset"], plain) | {
        "x": Space(plain.dims, [1], [2]).reader(load(plain)),
        "y": _writer(view, rows, columns),
        "columns": size(tiled.dims[2]),
        "BM": TILE_ROWS,
    }
    grid = tiled.dims[1] // TILE_ROWS, cdiv(tiled.dims[2], _COLUMNS)
    planner.add(_Copy("regroup_scales", grid, arguments), writes=[tiled])


def ungrouped_scales(planner: Planner, node: Node, scales: TokenScales) -> View:
    """For the node that dequantizes a grouped matmul's tokens.

    Scales that are one matrix are copied too, so that a buffer's size can choose without a compile or more workspace.
    """
    scale, blocks = scales.scale, block_sizes(node)
    whole = TensorAttributes().assign(scale).set_dim([1, scales.rows, scale.dims[2]])
    stored = replace(stored_scales(planner, scale), dims=whole.dims)
    if scale.dims[1] % TILE_ROWS:  # more is read than is declared
        stored = replace(stored, buffer=replace(stored.buffer, size=None))
    view, (_, rows, columns) = in_index_order(stored, whole, blocks)
    plain = temporary(block_counts(node["x"].dims, blocks), scale.dtype)
    arguments = _group_arguments(planner, scales.offsets, plain) | {
        "x": Space(view.dims, rows, columns, uniform=1).reader(load(view)),
        "y": _writer(plain, [1], [2]),
        "rows": size(scales.tokens),
        "scale_rows": size(scales.rows),
        "is_grouped": size(int(scales.is_grouped)),
        "BM": _UNGROUPED_ROWS,
        "TILE_ROWS": TILE_ROWS,
    }
    grid = cdiv(scales.tokens, _UNGROUPED_ROWS), cdiv(plain.dims[2], _COLUMNS)
    planner.add(_Copy("ungroup_scales", grid, arguments), writes=[plain])
    return plain
