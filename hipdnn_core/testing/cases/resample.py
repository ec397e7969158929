"""Pooling and interpolation: each problem gives a row for the forward pass and one for the gradient."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from typing import Any

from ...graph.types import DataType
from ...ops.resample import PaddingMode, ResampleMode
from .table import FLOATS, Builder, case

_HALF = Fraction(1, 2)


@dataclass(frozen=True)
class Problem:
    mode: ResampleMode
    x: Sequence[int]
    y: Sequence[int]
    window: Sequence[int]
    stride: Sequence[Fraction | int]
    pre_padding: Sequence[Fraction | int]
    post_padding: Sequence[Fraction | int]
    padding_mode: PaddingMode = PaddingMode.NOT_SET
    index: DataType | None = None
    types: Sequence[DataType] = (DataType.HALF,)

    @property
    def options(self) -> dict[str, Any]:
        options: dict[str, Any] = {"resample_mode": self.mode, "padding_mode": self.padding_mode}
        for name in ("window", "stride", "pre_padding", "post_padding"):
            options[name] = [value.numerator for value in getattr(self, name)]
            if any(value.denominator > 1 for value in getattr(self, name)):
                options[f"{name}_denominator"] = [value.denominator for value in getattr(self, name)]
        return options


_MAX, _AVERAGE = ResampleMode.MAXPOOL, ResampleMode.AVGPOOL_INCLUDE_PADDING
_OVERLAPPING = (2, 5, 8, 7), (2, 5, 4, 4), (3, 3), (2, 2), (1, 1), (1, 1)
_LOPSIDED = (2, 3, 6, 7), (2, 3, 8, 3), (3, 2), (1, 3), (1, 0), (3, 1)
_DOUBLED = (2, 3, 4, 5), (2, 3, 8, 10)

PROBLEMS = {
    "max": Problem(_MAX, *_OVERLAPPING, PaddingMode.NEG_INF_PAD, DataType.INT32, (*FLOATS, DataType.DOUBLE)),
    "max_window_index": Problem(_MAX, *_OVERLAPPING, index=DataType.INT8),
    "max_zero_padded": Problem(_MAX, *_LOPSIDED, PaddingMode.ZERO_PAD, DataType.INT8),
    "max_edge_padded": Problem(_MAX, *_LOPSIDED, PaddingMode.EDGE_VAL_PAD, DataType.INT64),
    "max_3d": Problem(
        _MAX, (1, 3, 4, 5, 6), (1, 3, 2, 2, 3), (2, 3, 2), (2, 2, 2), (0,) * 3, (0,) * 3, index=DataType.INT32
    ),
    "average": Problem(_AVERAGE, *_OVERLAPPING, PaddingMode.ZERO_PAD, types=FLOATS),
    "average_without_padding": Problem(ResampleMode.AVGPOOL_EXCLUDE_PADDING, *_LOPSIDED),
    "average_edge_padded": Problem(_AVERAGE, *_LOPSIDED, PaddingMode.EDGE_VAL_PAD),
    "average_of_all": Problem(_AVERAGE, (2, 6, 7, 7), (2, 6, 1, 1), (7, 7), (1, 1), (0, 0), (0, 0)),
    "average_1d": Problem(_AVERAGE, (2, 3, 17), (2, 3, 5), (4,), (3,), (0,), (0,)),
    "bilinear": Problem(ResampleMode.BILINEAR, *_DOUBLED, (2, 2), (_HALF, _HALF), (_HALF, _HALF), (1, 1)),
    "nearest": Problem(ResampleMode.NEAREST, *_DOUBLED, (1, 1), (_HALF, _HALF), (0, 0), (_HALF, _HALF)),
    "empty_batch": Problem(_AVERAGE, (0, 3, 4, 4), (0, 3, 2, 2), (2, 2), (2, 2), (0, 0), (0, 0)),
}


def _pool(p: Problem, c: Builder) -> dict[str, Any]:
    return c.graph.node("resample", outputs=["index"] if p.index else [], x=c.input(p.x), **p.options)


def _forward(p: Problem, c: Builder) -> None:
    for port, tensor in _pool(p, c).items():
        c.output(tensor, p.y, p.index if port == "index" else None)


def _backward(p: Problem, c: Builder) -> None:
    index = _pool(p, c)["index"].set_data_type(p.index) if p.index else None
    c.output(c.graph.node("resample_backward", dy=c.input(p.y), index=index, **p.options)["dx"], p.x)


for _option, _problem in PROBLEMS.items():
    for _op, _declare in (("resample", _forward), ("resample_backward", _backward)):
        case(_op, _problem.types, ("packed", "permuted"), _option)(partial(_declare, _problem))


@case("resample", (DataType.HALF, DataType.INT8))
def between_pointwise(c: Builder) -> None:
    p = PROBLEMS["max"]
    pooled = c.graph.node("resample", x=c.graph.neg(c.input(p.x)), **p.options)["y"]
    c.output(c.graph.add(pooled, c.input((1, 5, 1, 1))), p.y)
