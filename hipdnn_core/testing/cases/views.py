"""Reshape, transpose, slice and concatenate: alone, around a matmul, and between pointwise ops."""

from collections.abc import Sequence
from typing import Any

from ...graph.layout import packed_strides
from ...graph.types import DataType
from ...ops.views import ReshapeMode
from .table import FLOATS, Builder, case

_ANY = (*FLOATS, DataType.INT32)
_HALF = (DataType.HALF,)
_ALL = slice(None)


def _logical(c: Builder, x: Any, dims: Sequence[int]) -> Any:
    return c.graph.reshape(x, reshape_mode=ReshapeMode.LOGICAL).set_dim(list(dims))


def _same_type(c: Builder, view: Any) -> Any:
    """cuDNN refuses a view that would take the graph's intermediate type in place of its input's."""
    return view.set_data_type(c.dtype)


@case("reshape", _ANY)
def logical(c: Builder) -> None:
    c.output(_logical(c, c.input((3, 4, 10)), (6, 5, 4)), (6, 5, 4))


@case("reshape", _ANY, ("packed",))
def view_only(c: Builder) -> None:
    c.output(c.graph.reshape(c.input((3, 4, 10), strides=(40, 1, 4))), (6, 5, 4), strides=(20, 1, 5))


@case("reshape", _HALF)
def view_of_a_result(c: Builder) -> None:
    x = c.graph.relu(c.input((3, 4, 10))).set_dim([3, 4, 10]).set_stride([40, 1, 4])
    c.output(c.graph.add(c.graph.reshape(x).set_dim([30, 4]).set_stride([4, 1]), c.input((1, 4))), (30, 4))


@case("reshape", _HALF)
def between_pointwise(c: Builder) -> None:
    x = _logical(c, c.graph.mul(c.input((3, 4, 10)), c.input((3, 1, 10))), (1, 15, 8))
    c.output(c.graph.add(x, c.input((1, 15, 1))), (1, 15, 8))


@case("reshape", _HALF)
def around_matmul(c: Builder) -> None:
    rows = _same_type(c, _logical(c, c.input((3, 11, 24)), (1, 33, 24))).set_stride(packed_strides((1, 33, 24)))
    c.output(_logical(c, c.graph.matmul(rows, c.input((1, 24, 40))), (3, 11, 5, 8)), (3, 11, 5, 8))


@case("transpose", _ANY)
def rotation(c: Builder) -> None:
    c.output(c.graph.transpose(c.input((3, 21, 34)), [2, 0, 1]), (34, 3, 21))


@case("transpose", _HALF, option="between_pointwise")
def _symmetric(c: Builder) -> None:
    x = c.graph.relu(c.input((2, 19, 19)))
    c.output(c.graph.add(c.graph.transpose(x, [0, 2, 1]), x), (2, 19, 19))


@case("transpose", _HALF, option="around_matmul")
def _transposed_product(c: Builder) -> None:
    a, b = c.input((2, 24, 33)), c.input((40, 2, 24))
    a, b = _same_type(c, c.graph.transpose(a, [0, 2, 1])), _same_type(c, c.graph.transpose(b, [1, 2, 0]))
    c.output(c.graph.relu(c.graph.transpose(c.graph.matmul(a, b), [2, 0, 1])), (40, 2, 33))


@case("slice", _ANY)
def stepped(c: Builder) -> None:
    c.output(c.graph.slice(c.input((4, 16, 21)), [slice(1, 3), slice(-13, None, 3), slice(0, 99, 2)]), (2, 5, 11))


@case("slice", _HALF, option="between_pointwise")
def _gated_halves(c: Builder) -> None:
    x = c.graph.add(c.input((2, 9, 42)), c.input((1, 1, 42)))
    gate, up = (c.graph.slice(x, [_ALL, _ALL, half]) for half in (slice(21), slice(21, None)))
    c.output(c.graph.mul(c.graph.relu(gate), up), (2, 9, 21))


@case("slice", _HALF, option="around_matmul")
def _sliced_product(c: Builder) -> None:
    a = _same_type(c, c.graph.slice(c.input((3, 40, 29)), [slice(1, None), slice(7, None), slice(5, None)]))
    b = _same_type(c, c.graph.slice(c.input((2, 48, 40)), [_ALL, slice(None, None, 2), _ALL]))
    c.output(c.graph.slice(c.graph.matmul(a, b), [_ALL, slice(2, 30), slice(1, None, 3)]), (2, 28, 13))


@case("concatenate", _ANY)
def channels(c: Builder) -> None:
    c.output(c.graph.concatenate([c.input((2, size, 5, 7)) for size in (3, 1, 8)], 1), (2, 12, 5, 7))


@case("concatenate", _HALF, option="between_pointwise")
def _rotate_half(c: Builder) -> None:
    x = c.graph.relu(c.input((2, 9, 20)))
    low, high = (c.graph.slice(x, [_ALL, _ALL, half]) for half in (slice(10), slice(10, None)))
    c.output(c.graph.mul(c.graph.concatenate([c.graph.neg(high), low], 2), c.input((1, 9, 20))), (2, 9, 20))


@case("concatenate", _HALF, option="around_matmul")
def _joined_product(c: Builder) -> None:
    a = _same_type(c, c.graph.concatenate([c.input((2, 33, 9)), c.input((2, 33, 15))], 2))
    product = _same_type(c, c.graph.matmul(a, c.input((2, 24, 40))))
    c.output(c.graph.concatenate([c.input((2, 4, 40)), product], 1), (2, 37, 40))
