"""Split-K: programs share a long sum, and a second launch adds up their partial results in a fixed order."""

from collections.abc import Iterator, Sequence

from .....graph.types import DataType
from ...codegen.accessors import Space
from ...configs.split_k import split_k_config
from ...ir.expressions import Epilogue
from ...ir.launch import Fused, Launch
from ...ir.scalars import Number, cdiv, extent, size
from ...ir.views import temporary

_PITCH_UNIT = 4
"""In elements. Rows of partial results start on 16 bytes."""


class SplitK:
    """For a result of `dims` (batch, M, N), which `final_writer` takes. With one split, it adds nothing."""

    def __init__(self, dims: Sequence[int], splits: int, dtype: DataType, final_writer: Fused) -> None:
        self._batch, self._m, self._n = dims
        self._splits = splits
        self._final_writer = final_writer
        pitch = cdiv(self._n, _PITCH_UNIT) * _PITCH_UNIT
        self._partials = temporary((splits * self._batch, self._m, self._n), dtype, (self._m * pitch, pitch, 1))

    @property
    def writer(self) -> Fused:
        """What the first kernel writes through. Split s of matrix b is the matrix s * batch + b."""
        if self._splits == 1:
            return self._final_writer
        epilogue = Epilogue(self._partials.dims)
        epilogue.stores.append((epilogue.result(self._partials.dtype), self._partials))
        return Space(epilogue.dims, [0], [1], [2], uniform=1).writer(epilogue)

    def reduction(self, tiles_of: tuple[Number, Number, Number] | None = None) -> Iterator[Launch]:
        """The second launch, if there is one.

        If the matrices are a run of a larger result's tiles, `tiles_of` is the first one's number and its M and N.
        """
        if self._splits == 1:
            return
        config = split_k_config(self._batch * self._m * self._n, self._n, self._splits)
        arguments = {
            "partials": self._partials,
            "pitch": extent(self._partials.strides[1], _PITCH_UNIT, self._partials.is_wide),
            "c": self._final_writer,
            "splits": size(self._splits),
            "batch": size(self._batch),
            "M": size(self._m),
            "N": extent(self._n),
            "tiles_of": tiles_of,
            "BM": config.m,
            "BN": config.n,
            "BS": config.k,
        }
        programs = self._batch * cdiv(self._m, config.m) * cdiv(self._n, config.n)
        yield Launch("gemm.kernels.split_k.reduce_split_k", programs, config, arguments, nonnegative_offsets=True)
