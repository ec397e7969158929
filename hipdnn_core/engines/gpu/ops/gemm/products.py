"""What the kernels that use the matrix units share: operand types, tile choice, and split sums."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from .....graph.layout import Shape, packed_strides
from .....graph.types import DataType
from .....runtime.targets import Target
from ...codegen.accessors import Space
from ...configs.tiles import Tiles
from ...ir.dtypes import FNUZ_FP8, OCP_FP8, holds
from ...ir.expressions import Epilogue, Expr
from ...ir.launch import Fused, Launch
from ...ir.scalars import cdiv, extent, power_of_two, size
from ...ir.views import View, temporary

WORTH_A_COPY = 256
"""An operand whose elements each take part in more products than this is first computed and laid out for fast loads."""


@dataclass(frozen=True)
class Arithmetic:
    """The types in which the matrix units get their operands and keep their sum."""

    a: DataType
    b: DataType
    total: DataType
    precision: str = "ieee"

    @classmethod
    def of(cls, a: Expr, b: Expr, accumulator: DataType, target: Target, tf32: bool) -> "Arithmetic":
        """The fastest types that hold both operands exactly. Only plain loads stay in fp8."""
        a, b = a.narrowest, b.narrowest
        types = {a.dtype, b.dtype}
        if accumulator == DataType.INT32 and all(holds(DataType.INT8, dtype) for dtype in types):
            return cls(DataType.INT8, DataType.INT8, DataType.INT32)
        if accumulator != DataType.FLOAT:  # float64 also holds every sum of wider integers that fits 32 bits
            return cls(DataType.DOUBLE, DataType.DOUBLE, DataType.DOUBLE)
        has_units = (target.has_fp8 and types <= OCP_FP8) or (target.has_fnuz_fp8 and types <= FNUZ_FP8)
        if has_units and a.view and b.view and (len(types) == 1 or target.mixes_fp8_types):
            return cls(a.dtype, b.dtype, DataType.FLOAT)
        for shared in (DataType.HALF, DataType.BFLOAT16):
            if all(holds(shared, dtype) for dtype in types):
                return cls(shared, shared, DataType.FLOAT)
        return cls(DataType.FLOAT, DataType.FLOAT, DataType.FLOAT, "tf32" if tf32 else "ieee")

    @property
    def bytes(self) -> int:
        return self.a.bits // 8

    @property
    def is_fp8(self) -> bool:
        return self.a.bits == 8 and not self.a.is_integer

    def promotes(self, target: Target, compute_type: DataType = DataType.FLOAT) -> bool:
        """Whether each tile's sum is added in float32, because NVIDIA's fp8 units keep fewer bits."""
        return self.is_fp8 and target.truncates_fp8_sums and compute_type != DataType.FAST_FLOAT_FOR_FP8

    @property
    def is_fast(self) -> bool:
        """False for the wide types, whose tiles must be small to stay in registers."""
        return self.bytes <= 2 or self.precision == "tf32"


@dataclass(frozen=True)
class Product:
    batch: int
    rows: int
    columns: int
    depth: int

    def tile_count(self, tiles: Tiles) -> int:
        return self.batch * cdiv(self.rows, tiles.m) * cdiv(self.columns, tiles.n)

    def chunk(self, tiles: Tiles) -> int:
        """The depth of one split."""
        return cdiv(cdiv(self.depth, tiles.k), tiles.splits) * tiles.k


# Rows, columns, bytes of depth, warps and stages. Hopper's are measured; AMD's follow AITER's published tiles, cut
# down until they compile without spills.
_SHAPES = {
    "hopper": [
        (128, 256, 128, 8, 3),
        (256, 128, 128, 8, 3),
        (128, 128, 128, 4, 4),
        (256, 64, 128, 4, 4),
        (128, 64, 128, 4, 4),
        (64, 128, 128, 4, 4),
        (64, 64, 256, 4, 4),
        (64, 32, 256, 4, 4),
        (64, 16, 256, 4, 4),
        (32, 64, 256, 4, 4),
        (16, 128, 256, 4, 4),
        (16, 64, 512, 4, 4),
    ],
    "cdna": [
        (256, 128, 128, 8, 2),
        (128, 128, 128, 4, 2),
        (128, 64, 128, 4, 2),
        (64, 64, 128, 4, 2),
        (64, 16, 256, 4, 2),
        (32, 64, 256, 4, 2),
        (16, 64, 256, 4, 2),
    ],
    "rdna": [(128, 128, 64, 8, 2), (64, 64, 64, 4, 2), (64, 16, 128, 4, 2), (16, 64, 128, 4, 2)],
    "generic": [(64, 64, 64, 4, 2), (32, 32, 64, 4, 2)],
}
_WIDE_SHAPES = [(128, 64, 64, 8, 2), (64, 64, 64, 4, 2), (32, 32, 128, 4, 2), (16, 32, 128, 2, 2)]


def rank_tiles(
    product: Product, arithmetic: Arithmetic, target: Target, largest: int = 2**15, may_split: bool = True
) -> list[Tiles]:
    """Tiles of at most `largest` results, by their estimated time."""
    ranked = []
    for m, n, depth_bytes, warps, stages in _SHAPES[target.family] if arithmetic.is_fast else _WIDE_SHAPES:
        if m * n <= (largest if arithmetic.bytes < 8 else 64 * 64):
            k = power_of_two(
                product.depth, 32 if arithmetic.bytes == 1 else 16, max(depth_bytes // arithmetic.bytes, 16)
            )
            tiles = Tiles(m, n, k, warps=warps, stages=stages, mfma_size=16 if target.family == "cdna" else 0)
            room = min(target.compute_units // max(product.tile_count(tiles), 1), product.depth // (4 * k))
            options = [tiles, replace(tiles, splits=room)] if may_split and room > 1 else [tiles]
            ranked.append(min(options, key=lambda tiles: _cycles(product, tiles, arithmetic, target)))
    return sorted(ranked, key=lambda tiles: _cycles(product, tiles, arithmetic, target))


def _cycles(product: Product, tiles: Tiles, arithmetic: Arithmetic, target: Target) -> float:
    """Each step of the sum is bound by the matrix units or by the cache. The rates are a Hopper's, for one unit."""
    m, n = tiles.m, tiles.n
    per_step = max(
        m * n * arithmetic.bytes / 4096 if arithmetic.is_fast else m * n / 96, (m + n) * arithmetic.bytes / 48
    )
    waves = product.tile_count(tiles) * tiles.splits / target.compute_units
    # Past a few waves the last one matters little, and ignoring it keeps one kernel for all large sizes.
    busy = (waves if waves > 3 else -(-waves // 1)) * (product.chunk(tiles) * per_step + m * n / 16 + 500)
    parts = tiles.splits * product.batch * product.rows * product.columns
    return busy + (4000 + parts * 8 / (16 * target.compute_units) if tiles.splits > 1 else 0)


def partial_sums(product: Product, tiles: Tiles, total: DataType) -> View:
    """Where the splits of a sum wait for `sum_parts`: dims (splits * batch, rows, columns)."""
    pitch = cdiv(product.columns, 4) * 4
    dims = tiles.splits * product.batch, product.rows, product.columns
    return temporary(dims, total, (product.rows * pitch, pitch, 1))


def plain_writer(view: View) -> Fused:
    """Writes one result to a view of dims (batch, rows, columns)."""
    epilogue = Epilogue(view.dims)
    epilogue.stores.append((epilogue.result(view.dtype), view))
    return Space(view.dims, [0], [1], [2], uniform=1).writer(epilogue)


def sum_parts(product: Product, parts: View, writer: Fused) -> Launch:
    """Adds up the splits in a fixed order, and hands the sum to a writer of (batch, row, column)."""
    splits = parts.dims[0] // product.batch
    n = power_of_two(product.columns, 16, 128)
    together = 1 if splits <= 4 else 8
    tiles = Tiles(max(512 // n // together, 1), n, together)
    arguments: dict[str, Any] = {
        "parts": parts,
        "pitch": extent(parts.strides[1], 4, parts.is_wide),
        "c": writer,
        "splits": size(splits),
        "batch": size(product.batch),
        "rows": size(product.rows),
        "columns": extent(product.columns),
        "BM": tiles.m,
        "BN": tiles.n,
        "BS": tiles.k,
    }
    return Launch(
        "gemm.kernels.common.sum_parts", product.tile_count(tiles), tiles, arguments, nonnegative_offsets=True
    )


def padded_strides(dims: Sequence[int], axis: int, dtype: DataType, multiple: int) -> Shape:
    """Row-major but for one axis, which is innermost and padded to a multiple of that many bytes."""
    unit = 8 * multiple // dtype.bits
    padded = [cdiv(max(count, 1), unit) * unit if at == axis else count for at, count in enumerate(dims)]
    return packed_strides(padded, [*(at for at in range(len(dims)) if at != axis), axis])
