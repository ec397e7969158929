"""What the steps of all convolutions share."""

from collections.abc import Sequence
from typing import Any, TypeVar

from .....graph.layout import Shape
from .....runtime.targets import Target
from ...codegen.accessors import Space
from ...configs.conv import NARROWEST_LOAD, ConvProblem
from ...configs.mma import Arithmetic
from ...fusion.steps import Step
from ...ir.expressions import Epilogue, Expr
from ...ir.launch import Config, Fused, Launch
from ...ir.views import View
from ...ir.windows import Box, Window
from .addressing import (
    box_descriptor,
    folded_image,
    is_nchw,
    pixel_axes,
    place_count,
    source_space,
    spatial_groups,
    tma_image,
    window_arguments,
)

C = TypeVar("C", bound=Config)

NEEDS_TMA = "the variant `tma` needs a GPU with TMA, and operands in memory, channels last and 16-byte aligned"


class ConvStep(Step[C]):
    """Sums products of a window's sources `x` with a second operand. `dims` are those of both and of the result.

    In fprop and dgrad the second operand is the filter, with the dims (group, c_out, c_in, taps...). In wgrad it is dY.
    """

    uses_matrix_units = True

    def __init__(
        self, window: Window, x: Expr, other: Expr, dims: Sequence[Shape], arithmetic: Arithmetic, target: Target
    ) -> None:
        self.window, self.arithmetic, self.target = window, arithmetic, target
        self.x, self.x_dims = x, dims[0]
        self.other, self.other_dims = other, dims[1]
        self.epilogue = Epilogue(dims[2])
        self.mma_types = [arithmetic.a] if self.uses_matrix_units else []

    def problem(self, fits_tma: bool = True) -> ConvProblem:
        contiguous = self.window.flattened if is_nchw(self.x, self.x_dims) else self.window.c_in
        loads_wide = contiguous > 0 and contiguous * self.arithmetic.bytes % NARROWEST_LOAD == 0
        return ConvProblem(self.window, self.arithmetic, loads_wide, fits_tma, self._folded_source is not None)

    def tma_image(self, image: Expr, dims: Shape) -> View | None:
        is_possible = self.target.has_tma and not self.window.is_wide
        return tma_image(self.window, image.view, dims) if is_possible else None

    @property
    def _folded_source(self) -> View | None:
        image = self.tma_image(self.x, self.x_dims)
        return image and folded_image(self.window, image)

    def tma_source_arguments(self, box: Box, channels: int) -> dict[str, Any]:
        """For `kernels.windows.load_source`."""
        spans_stride = any(side > 1 and axis.stride > 1 for side, axis in zip(box[1:], self.window.axes))
        image = self._folded_source if spans_stride else self.tma_image(self.x, self.x_dims)
        assert image is not None
        return {
            **window_arguments(self.window, box),
            "x": box_descriptor(image, box, channels),
            "BOX": tuple(box),
            "FOLDED": self.x_dims[1] if spans_stride else 0,
        }

    def source_reader(self, native: bool = False) -> Fused:
        return source_space(self.window, self.x_dims).reader(self.x, native)

    @property
    def mma_arguments(self) -> dict[str, Any]:
        return {
            "ACC": self.arithmetic.accumulator,
            "PRECISION": self.arithmetic.precision,
            "PROMOTE": self.arithmetic.promotes(self.target),
        }

    @property
    def pointer_arguments(self) -> dict[str, Any]:
        """Of the kernels without TMA. A computed operand may reach the matrix units in registers."""
        computes = self.x.view is None or self.other.view is None
        return {
            **window_arguments(self.window),
            "x": self.source_reader(self.arithmetic.is_fp8),
            "places": place_count(self.window),
            "AWAIT": computes and self.target.miscompiles_mma_registers,
            "XCDS": self.target.xcds,
        }

    @property
    def filter_tap_groups(self) -> list[list[int]]:
        return [[axis + 1 for axis in group] for group in spatial_groups(len(self.x_dims))]

    @property
    def image_space(self) -> Space:
        """The result of fprop or dgrad, as (split, pixel, channel)."""
        dims = self.epilogue.dims
        return Space(dims, [], pixel_axes(len(dims)), [1], uniform=1)

    def launch(self, kernel: str, programs: int, config: C, arguments: dict[str, Any], direction: str = "") -> Launch:
        label = self._label(direction)
        return Launch(f"conv.kernels.{kernel}", programs, config, arguments, nonnegative_offsets=True, label=label)

    def _label(self, direction: str) -> str:
        """Such as `dgrad_3x3_s2_c128_k64`: the filter, the stride, and the channels read and written in each group."""
        window = self.window
        axes = window.axes[-(len(self.x_dims) - 2) :]
        stride = max(max(axis.stride, axis.phases) for axis in axes)
        words = [
            direction,
            "x".join(str(axis.taps) for axis in axes),
            f"s{stride}" if stride > 1 else "",
            f"c{window.c_in}_k{window.c_out}" if self.uses_matrix_units else f"c{window.groups * window.c_in}",
        ]
        return "_".join(filter(None, words))

    @property
    def direction(self) -> str:
        """Of a step that writes an image."""
        return "dgrad" if self.window.is_dgrad else "fprop"
