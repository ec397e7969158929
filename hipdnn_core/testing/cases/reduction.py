"""Reductions and softmax."""

from functools import partial
from typing import Any

import numpy as np

from ...graph.types import DataType
from ...ops.reduction import ReductionMode
from .table import FLOATS, Builder, case

Dims = tuple[int, ...]
_HALF = (DataType.HALF,)
SHAPES = {
    "rows": ((5, 9, 70), (5, 9, 1)),
    "columns": ((3, 50, 21), (3, 1, 21)),
    "outer_and_inner": ((4, 6, 5, 7), (1, 6, 1, 1)),
    "everything": ((30, 40, 50), (1, 1, 1)),
    "tall": ((1, 9000, 6), (1, 1, 6)),
    "pair": ((2, 33, 40), (1, 33, 40)),
    "nothing": ((2, 5, 9), (2, 5, 9)),
    "empty": ((3, 0, 4), (3, 1, 4)),
}


def _reduce(c: Builder, x: Any, mode: str, compute_type: DataType = DataType.NOT_SET) -> Any:
    return c.graph.reduction(x, ReductionMode[mode], compute_type)


def _mode(c: Builder, mode: str) -> None:
    values = c.random.uniform(0.7, 1.3, (6, 5, 19)) * c.random.choice([-1, 1], (6, 5, 19))
    values[0, :2, 3] = 0
    c.output(
        _reduce(c, c.input(values.shape, values=values), mode),
        (6, 1, 1),
        c.dtype if c.dtype == DataType.DOUBLE else DataType.FLOAT,
    )


def _sum(c: Builder, dims: Dims, kept: Dims) -> None:
    c.output(_reduce(c, c.input(dims, values=0.5 + c.random.standard_normal(dims)), "ADD"), kept, DataType.FLOAT)


for _name in list(ReductionMode.__members__)[1:]:
    case("reduction", (DataType.HALF, DataType.DOUBLE), option=_name.lower())(partial(_mode, mode=_name))
for _name, (_dims, _kept) in SHAPES.items():
    case("reduction", FLOATS if _name == "rows" else _HALF, option=_name)(partial(_sum, dims=_dims, kept=_kept))


def _of_matmul(c: Builder, mode: str, kept: Dims) -> None:
    product = c.graph.matmul(c.input((2, 150, 32)), c.input((2, 32, 140)))
    value = c.graph.add(c.graph.abs(product), c.input((1, 1, 140)))
    c.output(c.graph.identity(value), (2, 150, 140))
    c.output(_reduce(c, value, mode), kept, DataType.FLOAT)


for _name, _mode_name, _kept in (
    ("bias_gradient", "ADD", (1, 1, 140)),
    ("row_maxima", "MAX", (2, 150, 1)),
    ("amax", "AMAX", (1, 1, 1)),
):
    case("reduction", _HALF, option=f"{_name}_of_matmul")(partial(_of_matmul, mode=_mode_name, kept=_kept))


@case("reduction", _HALF)
def statistics_of_convolution(c: Builder) -> None:
    x, w = c.input((3, 16, 9, 11)), c.input((24, 16, 3, 3))
    y = c.graph.abs(c.graph.conv_fprop(x, w, pre_padding=(1, 1), post_padding=(1, 1), stride=(1, 1), dilation=(1, 1)))
    c.output(c.graph.identity(y), (3, 24, 9, 11))
    for total in c.graph.genstats(y):
        c.output(total, (1, 24, 1, 1), DataType.FLOAT)


@case("reduction", (DataType.INT32,))
def integers(c: Builder) -> None:
    x = c.input((4, 90), values=c.random.integers(-(2**24), 2**24, (4, 90)))
    c.output(_reduce(c, x, "ADD", DataType.INT32), (4, 1))
    c.output(_reduce(c, x, "MAX"), (1, 90))


@case("reduction", (DataType.FLOAT,))
def max_of_nan(c: Builder) -> None:
    values = -1 - c.random.random((3, 50))
    values[1, 17] = np.nan
    c.output(_reduce(c, c.input((3, 50), values=values), "MAX"), (3, 1))


@case("reduction")
def scaled_by_amax(c: Builder) -> None:
    x = c.graph.mul(c.input((2, 12, 40)), c.input((1, 1, 40)))
    amax = _reduce(c, x, "AMAX").set_dim([2, 12, 1])
    c.output(c.graph.div(x, amax), (2, 12, 40))
    c.output(c.graph.sqrt(amax), (2, 12, 1), DataType.FLOAT)


def _grouped(c: Builder, mode: str, kept: Dims) -> None:
    offsets = c.input((4, 1, 1), DataType.INT32, np.reshape([0, 37, 37, 150], (4, 1, 1)))
    result = c.graph.reduction(c.input((1, 170, 24)), offsets, ReductionMode[mode])
    c.output(result, kept, DataType.FLOAT)


case("reduction", _HALF, option="grouped_columns")(partial(_grouped, mode="AVG", kept=(4, 1, 24)))
case("reduction", _HALF, option="grouped_amax")(partial(_grouped, mode="AMAX", kept=(3, 1, 1)))


@case("softmax", (*FLOATS, DataType.DOUBLE))
def biased(c: Builder) -> None:
    scores = c.graph.add(c.input((2, 3, 9, 70)), c.input((1, 3, 1, 70)))
    made = c.graph.node("softmax", outputs=["stats"], p=scores)
    c.output(made["s"], (2, 3, 9, 70))
    c.output(made["stats"], (2, 3, 9, 1))


@case("softmax", (DataType.FLOAT,))
def sink(c: Builder) -> None:
    p, sinks = c.input((2, 3, 5, 20)), c.input((1, 3, 1, 1), values=np.reshape([-1, 0.5, 200], (1, 3, 1, 1)))
    made = c.graph.node("softmax", outputs=["stats", "max", "sum_exp"], p=p, sink=sinks, stats_use_log2=True)
    for port, result in made.items():
        c.output(result, (2, 3, 5, 20 if port == "s" else 1))


def _extremes(c: Builder, width: int) -> None:
    """Scores that overflow exp, a row that is all hidden, and a row of which only the end is visible."""
    values = c.random.standard_normal((3, width)) + 300
    values[1], values[2, :-2] = -np.inf, -np.inf
    made = c.graph.node("softmax", outputs=["stats"], p=c.input((3, width), values=values))
    c.output(made["s"], (3, width))
    c.output(made["stats"], (3, 1))


case("softmax", (DataType.FLOAT,), option="extremes")(partial(_extremes, width=33))
case("softmax", (DataType.FLOAT,), option="wide")(partial(_extremes, width=40001))
