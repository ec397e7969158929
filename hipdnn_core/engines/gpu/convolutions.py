"""The steps that run convolutions, and their tile rules."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from ...graph.errors import unsupported
from ...graph.layout import Shape
from ...runtime.targets import Target
from .access import Space
from .expressions import Expr, Outlet
from .launch import Described, Fused, Launch, Tiles, cdiv, extent, size
from .memory import View
from .products import Arithmetic, Product, partial_sums, plain_writer, rank_tiles, sum_parts
from .steps import Step
from .windows import (
    Box,
    Window,
    described,
    divisor,
    image_tiles,
    is_planar,
    pixel_axes,
    spatial_groups,
)

_NO_DESCRIPTORS = "the variant `copy` needs operands in memory, channels last, with strides of multiples of 16 bytes"


def _strip(tiles: Tiles) -> int:
    return next((count for count in (2, 4) if tiles.has(f"strip{count}")), 1)


class _Sum(Step):
    """What the convolutions on the matrix units have in common."""

    tunable = "m n k warps stages splits variant"

    def __init__(self, window: Window, dims: Shape, arithmetic: Arithmetic, target: Target) -> None:
        self.window, self.arithmetic, self.target = window, arithmetic, target
        self.outlet, self.multiplies = Outlet(dims), [arithmetic.a]
        self.promotes = arithmetic.is_fp8 and not target.is_amd

    def _arithmetic(self, tiles: Tiles) -> dict[str, Any]:
        total, precision = self.arithmetic.total, self.arithmetic.precision
        return {"SWAP": tiles.has("swap"), "TOTAL": total, "PRECISION": precision, "PROMOTE": self.promotes}

    def _ranked(self, product: Product) -> list[Tiles]:
        return rank_tiles(product, self.arithmetic, self.target, 2**14)


class Convolve(_Sum):
    """A convolution or its data gradient. The filter has the dims (group, column, channel, taps...)."""

    def __init__(
        self, window: Window, x: Expr, w: Expr, dims: Sequence[Shape], arithmetic: Arithmetic, target: Target
    ) -> None:
        x_dims, w_dims, y_dims = dims
        super().__init__(window, y_dims, arithmetic, target)
        self.x, self.w, self.x_space = x, w, window.space(x_dims)
        taps = [[axis + 1 for axis in group] for group in spatial_groups(len(x_dims))]
        self.w_space = Space(w_dims, [0], *taps, [1], [2], uniform=4)
        self.y_space = Space(y_dims, [], pixel_axes(len(y_dims)), [1], uniform=1)
        self.product = Product(window.groups * window.phases, window.places, window.columns, window.longest_sum)

    def choices(self) -> Sequence[Tiles]:
        return self._ranked(self.product)

    def launches(self, tiles: Tiles) -> Iterable[Launch]:
        if tiles.has("copy"):
            yield self._copied(tiles)
            return
        window, native = self.window, self.arithmetic.is_fp8
        whole = Product(1, window.pixels, window.groups * window.columns, 0)
        parts = partial_sums(whole, tiles, self.arithmetic.total) if tiles.splits > 1 else None
        epilogue = self.y_space.writer(self.outlet)
        arguments = {
            **self._pointed(plain_writer(parts) if parts else epilogue, native),
            **self._arithmetic(tiles),
            "splits": size(tiles.splits) if parts else 1,
            "chunk": extent(self.product.chunk(tiles), wide=window.is_wide),
            "BM": tiles.m,
            "BN": tiles.n,
            "BK": tiles.k,
            "DIES": self.target.dies,
        }
        yield Launch("convolution.convolve", self.product.tile_count(tiles) * tiles.splits, tiles, arguments)
        if parts:
            yield sum_parts(whole, parts, epilogue)

    def _pointed(self, writer: Fused, native: bool) -> dict[str, Any]:
        window = self.window
        return {
            **window.arguments(),
            "x": self.x_space.reader(self.x, native),
            "w": self.w_space.reader(self.w, native),
            "y": writer,
            "places": window.places_argument,
            "PHASED": any(axis.phases > 1 for axis in window.axes),
        }

    def _described_filter(self) -> tuple[View | None, bool]:
        """As (group, tap, column, channel) if the second result is true, else with the last two exchanged."""
        view, dims = self.w.view, self.w_space.dims
        taps = list(range(3, len(dims)))
        by_column = described(view, dims, [[0], taps, [1], [2]])
        return by_column or described(view, dims, [[0], taps, [2], [1]]), bool(by_column)

    def _copied(self, tiles: Tiles) -> Launch:
        window, strip, across = self.window, _strip(tiles), self.window.axes[-1]
        x = window.described(self.x.view, self.x_space.dims)
        w, by_column = self._described_filter()
        if not x or not w or window.is_wide:
            raise unsupported(_NO_DESCRIPTORS)
        if window.groups > 1 and window.depth % tiles.k:
            raise unsupported(f"the variant `copy` needs a tile depth that divides a group's {window.depth} channels")
        if strip > 1 and not (across.is_dense and across.dilation == 1):
            raise unsupported("a strip needs a stride and a dilation of 1 along the last dim")
        box = Box(tiles.m) if tiles.has("tall") else window.box_of(tiles.m, width=int(strip > 1))
        span = box._replace(width=box.width * strip)
        (value, view), *others = self.outlet.stores
        is_whole = window.columns % (tiles.n if window.groups > 1 else view.vector) == 0
        out = window.described(view, view.dims) if tiles.has("store") and is_whole and not others else None
        count = window.box_count(span) * window.phases * window.groups * cdiv(window.columns, tiles.n)
        arguments = {
            **window.arguments(span),
            **self._arithmetic(tiles),
            "x": box.of(x, tiles.k),
            "w": Described(w, (1, 1, tiles.n, tiles.k) if by_column else (1, 1, tiles.k, tiles.n)),
            "y": self.y_space.mapper(self.outlet, value, stored=True) if out else self.y_space.writer(self.outlet),
            "out": out and box.of(out, tiles.n, native=False),
            "boxes": divisor(window.box_count(span), False),
            "tiles": size(count),
            "BOX": tuple(box),
            "STRIP": strip,
            "SHARED": across.taps if strip > 1 else 1,
            "BN": tiles.n,
            "BK": tiles.k,
            "BY_COLUMN": by_column,
            "TRIM": tiles.has("trim"),
            "FLATTEN": tiles.has("flat") and all(axis.phases == 1 for axis in window.axes),
        }
        together = 3 if tiles.has("triples") else 2 if tiles.has("pairs") else 1
        programs = count if tiles.has("once") else min(count, self.target.compute_units * together)
        return Launch("convolution.copied_convolve", programs, replace(tiles, splits=1), arguments)


class Depthwise(Convolve):
    tunable = "m n warps"

    def __init__(
        self, window: Window, x: Expr, w: Expr, dims: Sequence[Shape], arithmetic: Arithmetic, target: Target
    ) -> None:
        super().__init__(window, x, w, dims, arithmetic, target)
        self.multiplies = []

    def choices(self) -> Sequence[Tiles]:
        channels, planar = self.window.groups * self.window.columns, is_planar(self.x, self.x_space.dims)
        return [image_tiles(channels, planar, elements) for elements in (4096, 2048)]

    def launches(self, tiles: Tiles) -> Iterable[Launch]:
        window = self.window
        arguments = {
            **self._pointed(self.y_space.writer(self.outlet), native=False),
            "BM": tiles.m,
            "BN": tiles.n,
            "SWAP": tiles.has("swap"),
            "UNROLL": 1
            if window.phases > 1
            else window.longest_sum
            if window.longest_sum <= 9
            else min(window.axes[-1].taps, 7),
            "TOTAL": self.arithmetic.total,
        }
        programs = cdiv(window.places, tiles.m) * window.phases * cdiv(window.groups * window.columns, tiles.n)
        yield Launch("convolution.depthwise", programs, tiles, arguments)


class FilterGradient(_Sum):
    """`merged` groups of the filter are one group of the window."""

    def __init__(
        self, window: Window, x: Expr, dy: Expr, dims: Sequence[Shape], arithmetic: Arithmetic, target: Target
    ) -> None:
        x_dims, dy_dims, dw_dims = dims
        super().__init__(window, dw_dims, arithmetic, target)
        self.x, self.dy, self.x_space = x, dy, window.space(x_dims)
        self.dy_space = Space(dy_dims, pixel_axes(len(dy_dims)), [1])
        self.dw_space = Space(dw_dims, [], [0], [*range(2, len(dw_dims)), 1], static=True, uniform=1)
        self.merged = window.depth // dw_dims[1]
        self.product = Product(window.groups, window.columns, window.taps * window.depth, window.places)

    def choices(self) -> Sequence[Tiles]:
        return self._ranked(self.product)

    def launches(self, tiles: Tiles) -> Iterable[Launch]:
        whole = Product(1, self.dw_space.sizes[1], self.dw_space.sizes[2], 0)
        parts = partial_sums(whole, tiles, self.arithmetic.total) if tiles.splits > 1 else None
        epilogue = self.dw_space.writer(self.outlet)
        yield self._launch(tiles, plain_writer(parts) if parts else epilogue)
        if parts:
            yield sum_parts(whole, parts, epilogue)

    def _launch(self, tiles: Tiles, writer: Fused) -> Launch:
        arguments = {**self._arithmetic(tiles), "MERGED": self.merged, "BM": tiles.m, "BN": tiles.n}
        if tiles.has("copy"):
            return self._copied(tiles, {**arguments, "dw": writer})
        arguments |= {
            **self._pointed(writer, self.arithmetic.is_fp8),
            "chunk": extent(self.product.chunk(tiles), wide=self.window.is_wide),
            "BK": tiles.k,
            "DIES": self.target.dies,
        }
        programs = self.product.tile_count(tiles) * tiles.splits
        return Launch("filter_gradient.filter_gradient", programs, tiles, arguments)

    def _pointed(self, writer: Fused, native: bool) -> dict[str, Any]:
        window = self.window
        return {
            **window.arguments(),
            "x": self.x_space.reader(self.x, native),
            "dy": self.dy_space.reader(self.dy, native),
            "dw": writer,
            "places": window.places_argument,
        }

    def _described(self) -> list[Any]:
        pairs = (self.x.view, self.x_space), (self.dy.view, self.dy_space)
        found = [self.window.described(view, space.dims) for view, space in pairs]
        window = self.window
        starts_align = window.groups == 1 or math.gcd(window.depth, window.columns) * self.arithmetic.bytes % 16 == 0
        return found if all(found) and starts_align and not window.is_wide else []

    def _copied(self, tiles: Tiles, arguments: dict[str, Any]) -> Launch:
        if not self._described():
            raise unsupported(_NO_DESCRIPTORS)
        window, (x, dy) = self.window, self._described()
        box, shared = (
            Box(tiles.k) if tiles.has("tall") else window.box_of(tiles.k),
            window.axes[-1].taps if tiles.has("row") else 1,
        )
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
        return Launch("filter_gradient.copied_filter_gradient", count * tiles.splits, tiles, arguments)


class DepthwiseFilterGradient(FilterGradient):
    tunable = "m n warps splits"

    def __init__(
        self, window: Window, x: Expr, dy: Expr, dims: Sequence[Shape], arithmetic: Arithmetic, target: Target
    ) -> None:
        super().__init__(window, x, dy, dims, arithmetic, target)
        self.multiplies = []

    def choices(self) -> Sequence[Tiles]:
        tiles = image_tiles(self.dw_space.sizes[1], is_planar(self.dy, self.dy_space.dims), 4096)
        wanted = cdiv(8 * self.target.compute_units, self._count(tiles))
        return [replace(tiles, splits=max(min(wanted, self.window.places // (4 * tiles.m)), 1))]

    def _count(self, tiles: Tiles) -> int:
        return cdiv(self.dw_space.sizes[1], tiles.n) * self.product.columns

    def _launch(self, tiles: Tiles, writer: Fused) -> Launch:
        window = self.window
        arguments = {
            **self._pointed(writer, native=False),
            "chunk": extent(cdiv(window.places, tiles.m * tiles.splits) * tiles.m, wide=window.is_wide),
            "BM": tiles.m,
            "BN": tiles.n,
            "SWAP": tiles.has("swap"),
            "TOTAL": self.arithmetic.total,
        }
        return Launch("filter_gradient.depthwise_filter_gradient", self._count(tiles) * tiles.splits, tiles, arguments)
