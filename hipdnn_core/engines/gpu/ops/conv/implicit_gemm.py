"""fprop and dgrad on the matrix units. See `kernels.implicit_gemm`."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from .....graph.errors import unsupported
from ...codegen.accessors import Space
from ...configs.conv import ConvConfig, box_of, implicit_gemm_configs
from ...ir.launch import Descriptor, Launch
from ...ir.scalars import cdiv, extent, size
from ...ir.views import View
from ..gemm.split_k import SplitK
from .addressing import box_descriptor, place_count, tma_image, tma_view, window_arguments
from .step import NEEDS_TMA, ConvStep

_KERNELS = "conv.kernels.implicit_gemm"


class _TmaOperands(NamedTuple):
    x: View
    w: View
    k_major: bool
    """Whether the filter is (group, tap, c_out, c_in), and not (group, tap, c_in, c_out)."""


class ImplicitGemm(ConvStep[ConvConfig]):
    def choices(self) -> Sequence[ConvConfig]:
        # Boxes are too narrow for whole sectors of an NCHW result, and phases too short for TMA.
        writes_nchw = any(view.strides[1] != 1 for _, view in self.epilogue.stores)
        fits_tma = bool(self._tma_operands()) and not writes_nchw and not self.window.is_phased
        return implicit_gemm_configs(self.problem(fits_tma), self.target)

    def launches(self, config: ConvConfig) -> Iterable[Launch]:
        if config.tma:
            yield self._tma_launch(replace(config, splits=1))
            return
        window, native = self.window, self.arithmetic.is_fp8
        result_dims = 1, window.pixels, window.groups * window.c_out
        split_k = SplitK(
            result_dims, config.splits, self.arithmetic.accumulator, self.image_space.writer(self.epilogue)
        )
        filter_space = Space(self.other_dims, [0], *self.filter_tap_groups, [1], [2], uniform=4)
        k_per_split = cdiv(cdiv(window.longest_sum, config.k), config.splits) * config.k
        arguments = {
            **window_arguments(window),
            **self.mma_arguments,
            "x": self.source_reader(native),
            "w": filter_space.reader(self.other, native),
            "y": split_k.writer,
            "places": place_count(window),
            "splits": size(config.splits) if config.splits > 1 else 1,
            "k_per_split": extent(k_per_split, wide=window.is_wide),
            "PHASED": window.is_phased,
            "BM": config.m,
            "BN": config.n,
            "BK": config.k,
            "SWAP": config.swap,
            "XCDS": self.target.xcds,
        }
        tiles = window.groups * window.phases * cdiv(window.places, config.m) * cdiv(window.c_out, config.n)
        label = self.label(self.direction)
        yield Launch(f"{_KERNELS}.implicit_gemm", tiles * config.splits, config, arguments, label=label)
        yield from split_k.reduction()

    def _tma_operands(self) -> _TmaOperands | None:
        view, dims = self.other.view, self.other_dims
        taps = list(range(3, len(dims)))
        k_major = tma_view(view, dims, [[0], taps, [1], [2]])
        w = k_major or tma_view(view, dims, [[0], taps, [2], [1]])
        x = self.tma_image(self.x, self.x_dims)
        return _TmaOperands(x, w, bool(k_major)) if x and w else None

    def _tma_result(self, config: ConvConfig) -> View | None:
        """Where TMA stores the result, if it is to and can. It clips a tile at the tensor's edge, not at a group's."""
        (_, view), *others = self.epilogue.stores
        is_whole = self.window.c_out % (config.n if self.window.groups > 1 else view.vector) == 0
        return tma_image(self.window, view, view.dims) if config.tma_store and is_whole and not others else None

    def _tma_launch(self, config: ConvConfig) -> Launch:
        window, space = self.window, self.image_space
        if not (operands := self._tma_operands()):
            raise unsupported(NEEDS_TMA)
        if window.is_phased:
            raise unsupported("the variant `tma` cannot take the data gradient of a strided convolution")
        if window.groups > 1 and window.c_in % config.k:
            raise unsupported(f"the variant `tma` needs a tile_k that divides a group's {window.c_in} channels")
        box, out = box_of(window, config.m), self._tma_result(config)
        first_value = self.epilogue.stores[0][0]
        filter_block = (config.n, config.k) if operands.k_major else (config.k, config.n)
        tiles = window.box_count(box) * window.groups * cdiv(window.c_out, config.n)
        arguments = {
            **window_arguments(window, box),
            **self.mma_arguments,
            "x": box_descriptor(operands.x, box, config.k),
            "w": Descriptor(operands.w, (1, 1, *filter_block)),
            "y": space.mapper(self.epilogue, first_value, stored=True) if out else space.writer(self.epilogue),
            "out": out and box_descriptor(out, box, config.n, native=False),
            "tiles": size(tiles),
            "BOX": tuple(box),
            "BN": config.n,
            "BK": config.k,
            "SWAP": config.swap,
            "K_MAJOR": operands.k_major,
        }
        programs = min(tiles, self.target.compute_units)
        return Launch(f"{_KERNELS}.implicit_gemm_tma", programs, config, arguments, label=self.label(self.direction))
