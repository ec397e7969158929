"""wgrad on the matrix units. See `kernels.wgrad`."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from .....graph.errors import unsupported
from .....graph.tensor import DEFAULT_ALIGNMENT
from ...codegen.accessors import Space
from ...configs.conv import WgradConfig, wgrad_box, wgrad_configs, wgrad_steps_per_split, wgrad_work
from ...ir.launch import Fused, Launch
from ...ir.scalars import cdiv, extent, size
from ...ir.views import View
from ...ir.windows import Box
from ..gemm.split_k import SplitK
from .addressing import box_descriptor, pixel_axes
from .step import NEEDS_TMA, ConvStep


def split_wgrad(step: ConvStep, splits: int) -> SplitK:
    """dW is written as (split, filter, tap and channel)."""
    dims = step.epilogue.dims
    space = Space(dims, [], [0], [*range(2, len(dims)), 1], static=True, uniform=1)
    return SplitK((1, *space.sizes[1:]), splits, step.arithmetic.accumulator, space.writer(step.epilogue))


def dy_reader(step: ConvStep, native: bool = False) -> Fused:
    """Of (pixel, channel)."""
    return Space(step.other_dims, pixel_axes(len(step.other_dims)), [1]).reader(step.other, native)


class Wgrad(ConvStep[WgradConfig]):
    """A group of the window may be several of the filter."""

    def choices(self) -> Sequence[WgradConfig]:
        return wgrad_configs(self.problem(fits_tma=bool(self._tma_operands())), self.target)

    def launches(self, config: WgradConfig) -> Iterable[Launch]:
        tiles, steps = wgrad_work(self.problem(), config)
        steps_per_split = wgrad_steps_per_split(config, tiles, steps, self.target)
        config = replace(config, splits=cdiv(steps, steps_per_split))
        split_k, merged = split_wgrad(self, config.splits), self.window.merged
        filters, channels = self.epilogue.dims[:2]
        with_operands = self._with_tma if config.tma else self._with_pointers
        kernel, own = with_operands(config, steps_per_split)
        arguments = {
            **own,
            **self.mma_arguments,
            "dw": split_k.writer,
            "KEPT": (merged, filters // (self.window.groups * merged), channels),
            "BM": config.m,
            "BN": config.n,
            "SWAP": config.swap,
        }
        yield self.launch(f"wgrad.{kernel}", tiles * config.splits, config, arguments)
        yield from split_k.reduction()

    def _with_pointers(self, config: WgradConfig, steps: int) -> tuple[str, dict[str, Any]]:
        """The kernel and its own arguments, for that many steps in a split."""
        window, native = self.window, self.arithmetic.is_fp8
        arguments = {
            **self.pointer_arguments,
            "dy": dy_reader(self, native),
            "k_per_split": extent(steps * config.k, wide=window.is_wide),
            "BK": config.k,
        }
        return "wgrad", arguments

    def _tma_operands(self) -> View | None:
        """dY, if TMA can fetch both it and X."""
        window = self.window
        x, dy = self.tma_image(self.x, self.x_dims), self.tma_image(self.other, self.other_dims)
        group_bytes = math.gcd(window.c_in, window.c_out) * self.arithmetic.bytes
        groups_align = window.groups == 1 or group_bytes % DEFAULT_ALIGNMENT == 0
        return dy if x and dy and groups_align else None

    def _with_tma(self, config: WgradConfig, steps: int) -> tuple[str, dict[str, Any]]:
        if not (dy := self._tma_operands()):
            raise unsupported(NEEDS_TMA)
        window = self.window
        box = Box(*map(int, wgrad_box(self.problem(), config)))
        arguments = {
            **self.tma_source_arguments(box, config.n),
            "dy": box_descriptor(dy, box, config.m),
            "boxes": size(window.box_count(box)),
            "boxes_per_split": size(steps),
            "BLOCKS": config.blocks_per_tile(window),
        }
        return "wgrad_tma", arguments
