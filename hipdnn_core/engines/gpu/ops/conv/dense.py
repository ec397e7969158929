"""Convolutions on the matrix units."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from .....graph.errors import unsupported
from .....graph.layout import Shape
from .....runtime.targets import Target
from ...codegen.accessors import Space
from ...configs.tiles import Tiles
from ...fusion.steps import Step
from ...ir.expressions import Epilogue, Expr
from ...ir.launch import Descriptor, Fused, Launch
from ...ir.scalars import cdiv, extent, size
from ...ir.views import View
from ..gemm.products import Arithmetic, Product, partial_sums, plain_writer, sum_parts
from .tiles import convolve_tiles, filter_gradient_tiles
from .windows import Window, described, is_planar, pixel_axes, spatial_groups

_NO_DESCRIPTORS = "the variant `copy` needs a copy engine, and operands in memory, channels last and 16-byte aligned"


class Convolution(Step):
    """Sums products of a window's sources `x` with a second operand. `dims` are those of both and of the result."""

    tunable = "m n k warps stages splits variant"
    uses_matrix_units = True

    def __init__(
        self, window: Window, x: Expr, other: Expr, dims: Sequence[Shape], arithmetic: Arithmetic, target: Target
    ) -> None:
        self.window, self.x, self.other, self.arithmetic, self.target = window, x, other, arithmetic, target
        self.x_dims, self.other_dims, self.epilogue = dims[0], dims[1], Epilogue(dims[2])
        self.mma_types = [arithmetic.a] if self.uses_matrix_units else []

    @property
    def loads_wide(self) -> bool:
        run = self.window.flattened if is_planar(self.x, self.x_dims) else self.window.depth
        return run > 0 and run * self.arithmetic.bytes % 16 == 0

    def _described(self, image: Expr, dims: Shape) -> View | None:
        is_possible = self.target.has_tma and not self.window.is_wide
        return self.window.described(image.view, dims) if is_possible else None

    def _arithmetic(self, tiles: Tiles) -> dict[str, Any]:
        total, precision = self.arithmetic.total, self.arithmetic.precision
        promotes = self.arithmetic.promotes(self.target)
        return {"SWAP": tiles.has("swap"), "TOTAL": total, "PRECISION": precision, "PROMOTE": promotes}


class Convolve(Convolution):
    """A convolution or its data gradient. The filter has the dims (group, column, channel, taps...)."""

    @property
    def space(self) -> Space:
        return Space(self.epilogue.dims, [], pixel_axes(len(self.epilogue.dims)), [1], uniform=1)

    @property
    def tap_groups(self) -> list[list[int]]:
        return [[axis + 1 for axis in group] for group in spatial_groups(len(self.x_dims))]

    def choices(self) -> Sequence[Tiles]:
        # Boxes are too narrow for whole sectors of a planar result, and phases too short for the copy engine.
        planar = any(view.strides[1] != 1 for _, view in self.epilogue.stores)
        can_copy = bool(self._descriptors()) and not planar and not self.window.is_phased
        is_split_up = self.window.groups > 1 and self.window.depth * self.arithmetic.bytes % 128 != 0
        return convolve_tiles(self.window, self.arithmetic, self.target, self.loads_wide, can_copy and not is_split_up)

    def launches(self, tiles: Tiles) -> Iterable[Launch]:
        if tiles.has("copy"):
            yield self._copied(replace(tiles, splits=1))
            return
        window, native = self.window, self.arithmetic.is_fp8
        product = Product(window.groups * window.phases, window.places, window.columns, window.longest_sum)
        whole = Product(1, window.pixels, window.groups * window.columns, 0)
        parts = partial_sums(whole, tiles, self.arithmetic.total) if tiles.splits > 1 else None
        writer = self.space.writer(self.epilogue)
        arguments = {
            **window.arguments(),
            **self._arithmetic(tiles),
            "x": window.space(self.x_dims).reader(self.x, native),
            "w": Space(self.other_dims, [0], *self.tap_groups, [1], [2], uniform=4).reader(self.other, native),
            "y": plain_writer(parts) if parts else writer,
            "places": window.places_argument,
            "splits": size(tiles.splits) if parts else 1,
            "chunk": extent(product.chunk(tiles), wide=window.is_wide),
            "PHASED": window.is_phased,
            "BM": tiles.m,
            "BN": tiles.n,
            "BK": tiles.k,
            "DIES": self.target.xcds,
        }
        yield Launch("conv.kernels.fprop.convolve", product.tile_count(tiles) * tiles.splits, tiles, arguments)
        if parts:
            yield sum_parts(whole, parts, writer)

    def _descriptors(self) -> tuple[View, View, bool] | None:
        """The filter is (group, tap, column, channel) if the last result is true, else (..., channel, column)."""
        view, dims, taps = self.other.view, self.other_dims, list(range(3, len(self.other_dims)))
        by_column = described(view, dims, [[0], taps, [1], [2]])
        x, w = self._described(self.x, self.x_dims), by_column or described(view, dims, [[0], taps, [2], [1]])
        return (x, w, bool(by_column)) if x and w else None

    def _copied(self, tiles: Tiles) -> Launch:
        window = self.window
        if not (descriptors := self._descriptors()):
            raise unsupported(_NO_DESCRIPTORS)
        if window.is_phased:
            raise unsupported("the variant `copy` cannot take the data gradient of a strided convolution")
        if window.groups > 1 and window.depth % tiles.k:
            raise unsupported(f"the variant `copy` needs a tile depth that divides a group's {window.depth} channels")
        (x, w, by_column), box = descriptors, window.box_of(tiles.m)
        (value, view), *others = self.epilogue.stores
        is_whole = window.columns % (tiles.n if window.groups > 1 else view.vector) == 0
        out = window.described(view, view.dims) if tiles.has("store") and is_whole and not others else None
        count = window.box_count(box) * window.groups * cdiv(window.columns, tiles.n)
        arguments = {
            **window.arguments(box),
            **self._arithmetic(tiles),
            "x": box.of(x, tiles.k),
            "w": Descriptor(w, (1, 1, tiles.n, tiles.k) if by_column else (1, 1, tiles.k, tiles.n)),
            "y": self.space.mapper(self.epilogue, value, stored=True) if out else self.space.writer(self.epilogue),
            "out": out and box.of(out, tiles.n, native=False),
            "tiles": size(count),
            "BOX": tuple(box),
            "BN": tiles.n,
            "BK": tiles.k,
            "BY_COLUMN": by_column,
        }
        return Launch("conv.kernels.fprop.copied_convolve", min(count, self.target.compute_units), tiles, arguments)


class FilterGradient(Convolution):
    """The second operand is dY. A group of the window may be several of the filter."""

    def choices(self) -> Sequence[Tiles]:
        can_copy = bool(self._descriptors())
        return filter_gradient_tiles(self.window, self.arithmetic, self.target, self.loads_wide, can_copy)

    def launches(self, tiles: Tiles) -> Iterable[Launch]:
        dims = self.epilogue.dims
        space = Space(dims, [], [0], [*range(2, len(dims)), 1], static=True, uniform=1)
        whole = Product(1, dims[0], math.prod(dims[1:]), 0)
        parts = partial_sums(whole, tiles, self.arithmetic.total) if tiles.splits > 1 else None
        writer = space.writer(self.epilogue)
        yield self._launch(tiles, plain_writer(parts) if parts else writer)
        if parts:
            yield sum_parts(whole, parts, writer)

    def _readers(self, native: bool) -> dict[str, Fused]:
        return {
            "x": self.window.space(self.x_dims).reader(self.x, native),
            "dy": Space(self.other_dims, pixel_axes(len(self.other_dims)), [1]).reader(self.other, native),
        }

    def _launch(self, tiles: Tiles, writer: Fused) -> Launch:
        window, merged = self.window, self.window.depth // self.epilogue.dims[1]
        arguments = {**self._arithmetic(tiles), "dw": writer, "MERGED": merged, "BM": tiles.m, "BN": tiles.n}
        if tiles.has("copy"):
            return self._copied(tiles, arguments)
        product = Product(window.groups, window.columns, window.taps * window.depth, window.places)
        arguments |= {
            **window.arguments(),
            **self._readers(self.arithmetic.is_fp8),
            "places": window.places_argument,
            "chunk": extent(product.chunk(tiles), wide=window.is_wide),
            "BK": tiles.k,
            "DIES": self.target.xcds,
        }
        return Launch("conv.kernels.wgrad.filter_gradient", product.tile_count(tiles) * tiles.splits, tiles, arguments)

    def _descriptors(self) -> tuple[View, View] | None:
        window, x, dy = self.window, self._described(self.x, self.x_dims), self._described(self.other, self.other_dims)
        starts_align = window.groups == 1 or math.gcd(window.depth, window.columns) * self.arithmetic.bytes % 16 == 0
        return (x, dy) if x and dy and starts_align else None

    def _copied(self, tiles: Tiles, arguments: dict[str, Any]) -> Launch:
        if not (descriptors := self._descriptors()):
            raise unsupported(_NO_DESCRIPTORS)
        window, (x, dy) = self.window, descriptors
        box, shared = window.box_of(tiles.k), window.axes[-1].taps if tiles.has("row") else 1
        arguments |= {
            **window.arguments(box),
            "x": box.of(x, tiles.n),
            "dy": box.of(dy, tiles.m),
            "boxes": size(window.box_count(box)),
            "chunk": size(cdiv(window.box_count(box), tiles.splits)),
            "BOX": tuple(box),
            "SHARED": shared,
        }
        count = window.groups * cdiv(window.columns, tiles.m) * cdiv(window.depth, tiles.n) * window.taps // shared
        return Launch("conv.kernels.wgrad.copied_filter_gradient", count * tiles.splits, tiles, arguments)
