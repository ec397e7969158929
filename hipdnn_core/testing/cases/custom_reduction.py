"""Reductions with a reducer of the caller's."""

from functools import partial
from typing import Any

import numpy as np

from ...graph.tensor import TensorAttributes
from ...graph.types import DataType
from ...ops.custom_reduction import add_custom_reduction
from .table import Builder, case

INT32, FLOAT = DataType.INT32, DataType.FLOAT


def _argmax(c: Builder, dims: tuple[int, ...], axis: int) -> None:
    def larger(lhs: list[Any], rhs: list[Any]) -> list[Any]:
        graph = c.graph
        wins_a_tie = graph.logical_and(graph.cmp_eq(lhs[0], rhs[0]), graph.cmp_lt(lhs[1], rhs[1]))
        takes_left = graph.logical_or(graph.cmp_gt(lhs[0], rhs[0]), wins_a_tie)
        return [graph.binary_select(*pair, takes_left).set_data_type(pair[0].dtype) for pair in zip(lhs, rhs)]

    x = c.input(dims)
    streams = [x, c.graph.gen_index(x, axis=axis).set_data_type(INT32)]
    identities = [TensorAttributes(c.dtype.numpy.type(-np.inf)), TensorAttributes(np.int32(2**31 - 1))]
    value, index = add_custom_reduction(c.graph.model, streams, identities, larger, [axis], [c.dtype, INT32])
    kept = [1 if at == axis else size for at, size in enumerate(dims)]
    c.output(value, kept)
    c.output(index, kept, INT32)


case("custom_reduction", option="argmax")(partial(_argmax, dims=(3, 7, 90), axis=2))
case("custom_reduction", (DataType.HALF,), option="argmax_of_a_long_row")(partial(_argmax, dims=(2, 20011), axis=1))


@case("custom_reduction", (DataType.HALF,))
def fused_hypotenuse(c: Builder) -> None:
    def hypotenuse(lhs: list[Any], rhs: list[Any]) -> list[Any]:
        return [c.graph.sqrt(c.graph.add_square(c.graph.mul(lhs[0], lhs[0]), rhs[0]))]

    x = c.graph.mul(c.input((5, 6, 11)), c.input((1, 6, 1))).set_data_type(FLOAT)
    (norm,) = add_custom_reduction(c.graph.model, [x], [TensorAttributes(0.0)], hypotenuse, [0, 2], [FLOAT])
    c.output(c.graph.reciprocal(norm), (1, 6, 1))
