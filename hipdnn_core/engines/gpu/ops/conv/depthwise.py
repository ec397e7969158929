"""Convolutions whose groups are too small for the matrix units. See `kernels.depthwise`."""

from collections.abc import Iterable, Sequence
from typing import Any

from .....graph.errors import unsupported
from ...codegen.accessors import Space
from ...configs.conv_depthwise import (
    MOST_STRIP_TAPS,
    DepthwiseConfig,
    DepthwiseWgradConfig,
    depthwise_configs,
    depthwise_wgrad_configs,
    takes_strips,
)
from ...ir.launch import Launch
from ...ir.scalars import cdiv, size
from ...ir.windows import Box, Window
from .addressing import is_nchw, window_arguments
from .step import ConvStep
from .wgrad import dy_reader, split_wgrad

_MOST_UNROLLED_TAPS = 9


def _strip_count(window: Window, config: DepthwiseConfig) -> int:
    """In one phase."""
    return window.box_count(Box(height=config.strip))


def _shared_arguments(step: ConvStep, config: DepthwiseConfig) -> dict[str, Any]:
    window = step.window
    if config.strip > 1 and not takes_strips(window):
        raise unsupported(
            f"strips need a stride of at most 2, no dilation and 2 to {MOST_STRIP_TAPS} taps along the height"
        )
    return {
        **window_arguments(window, Box(height=config.strip)),
        "x": step.source_reader(),
        "strips": size(_strip_count(window, config), window.is_wide),
        "STRIP": config.strip,
        "TAPS": config.taps_per_step(window),
        "STRIDE": window.axes[1].stride,
        "BM": config.m,
        "BN": config.n,
        "SWAP": config.swap,
        "ACC": step.arithmetic.accumulator,
    }


class Depthwise(ConvStep[DepthwiseConfig]):
    """fprop or dgrad."""

    uses_matrix_units = False

    def choices(self) -> Sequence[DepthwiseConfig]:
        return depthwise_configs(self.window, is_nchw(self.x, self.x_dims), self.target)

    def launches(self, config: DepthwiseConfig) -> Iterable[Launch]:
        window = self.window
        steps = window.longest_sum // config.taps_per_step(window)
        unrolls = window.longest_sum <= _MOST_UNROLLED_TAPS and not window.is_phased
        filter_space = Space(self.other_dims, *self.filter_tap_groups, [2], [0, 1], static=True, uniform=4)
        arguments = {
            **_shared_arguments(self, config),
            "w": filter_space.reader(self.other),
            "y": self.image_space.writer(self.epilogue),
            "steps": steps if unrolls else size(steps),  # LLVM would unroll a known count until the registers spill
            "UNROLL": steps if unrolls else 1,
        }
        tiles = cdiv(_strip_count(window, config), config.m) * cdiv(window.groups * window.c_out, config.n)
        yield self.launch("depthwise.depthwise", tiles * window.phases, config, arguments, self.direction)


class DepthwiseWgrad(ConvStep[DepthwiseWgradConfig]):
    uses_matrix_units = False

    def choices(self) -> Sequence[DepthwiseWgradConfig]:
        return depthwise_wgrad_configs(self.window, is_nchw(self.other, self.other_dims), self.target)

    def launches(self, config: DepthwiseWgradConfig) -> Iterable[Launch]:
        window, split_k = self.window, split_wgrad(self, config.splits)
        strips_per_split = cdiv(_strip_count(window, config), config.m * config.splits) * config.m
        arguments = {
            **_shared_arguments(self, config),
            "dy": dy_reader(self),
            "dw": split_k.writer,
            "strips_per_split": size(strips_per_split, window.is_wide),
            "WHOLE": 1 if window.axes[1].targets % config.strip else config.strip,
        }
        programs = config.tile_count(window) * config.splits
        yield self.launch("depthwise.depthwise_wgrad", programs, config, arguments)
        yield from split_k.reduction()
