"""fprop and dgrad on the matrix units. See `kernels.implicit_gemm`."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from .....graph.errors import unsupported
from ...codegen.accessors import Space, Tiling
from ...configs.conv import ConvConfig, can_persist, conv_box, conv_work, implicit_gemm_configs
from ...ir.expressions import Term
from ...ir.launch import Descriptor, Launch
from ...ir.scalars import cdiv, extent, size
from ...ir.views import View
from ...ir.windows import Box
from ..gemm.split_k import SplitK
from .addressing import box_descriptor, tma_image, tma_view
from .step import NEEDS_TMA, ConvStep


class _TmaFilter(NamedTuple):
    view: View
    k_major: bool
    """Whether the filter is (group, tap, c_out, c_in), and not (group, tap, c_in, c_out)."""


class ImplicitGemm(ConvStep[ConvConfig]):
    def choices(self) -> Sequence[ConvConfig]:
        # Boxes are too narrow for whole sectors of an NCHW result.
        writes_nchw = any(view.strides[1] != 1 for _, view in self.epilogue.stores)
        fits_tma = bool(self._tma_operands()) and not writes_nchw
        return implicit_gemm_configs(self.problem(fits_tma), self.target)

    def launches(self, config: ConvConfig) -> Iterable[Launch]:
        window = self.window
        result_dims = 1, window.pixels, window.groups * window.c_out
        tiles, steps = conv_work(self.problem(), config)
        steps_per_split = cdiv(steps, config.splits)
        config = replace(config, splits=cdiv(steps, steps_per_split))
        tiles_m = tiles // (window.groups * cdiv(window.c_out, config.n))
        writer = self.image_space.writer(self.epilogue, [Tiling(1, tiles_m)] if config.splits == 1 else ())
        split_k = SplitK(result_dims, config.splits, self.arithmetic.accumulator, writer)
        with_operands = self._with_tma if config.tma else self._with_pointers
        kernel, programs, own = with_operands(config, tiles * config.splits, steps_per_split)
        arguments = {
            **self.mma_arguments,
            "y": split_k.writer,
            "splits": size(config.splits) if config.splits > 1 else 1,
            # The taps of one run of channels follow each other, since they read nearly the same cache lines.
            "INNER_TAPS": window.longest_sum // window.c_in if window.has_equal_phases else 0,
            "MERGED": self._float_groups,
            "BN": config.n,
            "BK": config.k,
            "SWAP": config.swap,
            **own,
        }
        yield self.launch(f"implicit_gemm.{kernel}", programs, config, arguments, self.direction)
        yield from split_k.reduction()

    @property
    def _float_groups(self) -> int:
        """The merged groups between which a NaN could pass."""
        return 1 if self.arithmetic.accumulator.is_integer else self.window.merged

    def _with_pointers(self, config: ConvConfig, tiles: int, steps: int) -> tuple[str, int, dict[str, Any]]:
        """For that many tiles of that many steps: the kernel, the count of its programs, and its own arguments."""
        window, native = self.window, self.arithmetic.is_fp8
        filter_space = Space(self.other_dims, [0], *self.filter_tap_groups, [1], [2], uniform=4)
        arguments = {
            **self.pointer_arguments,
            "w": filter_space.reader(self.other, native),
            "k_per_split": extent(steps * config.k, wide=window.is_wide),
            "PHASED": window.is_phased,
            "BM": config.m,
        }
        return "implicit_gemm", tiles, arguments

    def _tma_operands(self) -> _TmaFilter | None:
        """The filter, if TMA can fetch both it and the source."""
        view, dims = self.other.view, self.other_dims
        taps = list(range(3, len(dims)))
        k_major = tma_view(view, dims, [[0], taps, [1], [2]])
        w = k_major or tma_view(view, dims, [[0], taps, [2], [1]])
        return _TmaFilter(w, bool(k_major)) if w and self.tma_image(self.x, self.x_dims) else None

    def _tma_result(self, config: ConvConfig) -> View | None:
        """Where TMA stores the result, if it is to and can. It clips a tile at the tensor's edge, not at a group's."""
        (value, view), *others = self.epilogue.stores
        is_whole = self.window.c_out % (config.n if self.window.groups > 1 else view.vector) == 0
        is_direct = config.splits == 1 and not self.window.is_phased and not others and not isinstance(value, Term)
        return tma_image(self.window, view, view.dims) if config.tma_store and is_whole and is_direct else None

    def _with_tma(self, config: ConvConfig, tiles: int, steps: int) -> tuple[str, int, dict[str, Any]]:
        window = self.window
        if not (w := self._tma_operands()):
            raise unsupported(NEEDS_TMA)
        if window.groups > 1 and window.c_in % config.k:
            raise unsupported(f"the variant `tma` needs a tile_k that divides a group's {window.c_in} channels")
        box = Box(*map(int, conv_box(self.problem(), config)))
        filter_block = (config.n, config.k) if w.k_major else (config.k, config.n)
        is_persistent = can_persist(window, config) and conv_work(self.problem(), config)[1] % config.splits == 0
        arguments = {
            **self.tma_source_arguments(box, config.k),
            "w": Descriptor(w.view, (1, 1, *filter_block)),
            "out": None,
            "tiles": size(tiles),
            "steps_per_split": size(steps) if config.splits > 1 else steps,
            "K_MAJOR": w.k_major,
            "PERSISTENT": is_persistent,
        }
        if out := self._tma_result(config):
            arguments["y"] = self.image_space.mapper(self.epilogue, self.epilogue.stores[0][0], stored=True)
            arguments["out"] = box_descriptor(out, box, config.n, native=False)
        return "implicit_gemm_tma", min(tiles, self.target.compute_units) if is_persistent else tiles, arguments
