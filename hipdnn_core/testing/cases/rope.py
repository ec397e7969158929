"""Rotary position embedding."""

from collections.abc import Sequence
from typing import Any

from ...graph.types import DataType
from .table import Builder, case

DIMS = (2, 3, 9, 48)
_TABLE = {"position_table": True}
"""NVIDIA's form, in which the angles have a row for each position."""


def _angles(c: Builder, dims: Sequence[int]) -> Any:
    """As large as those of a long context."""
    return c.input(dims, DataType.FLOAT, c.random.uniform(0, 30000, dims))


@case("rope")
def whole_head(c: Builder) -> None:
    c.output(c.graph.rope(c.input(DIMS), _angles(c, (12, 1, 1, 48)), **_TABLE), DIMS)


@case("rope", (DataType.BFLOAT16,))
def scaled_tail(c: Builder) -> None:
    c.output(c.graph.rope(c.input(DIMS), _angles(c, (9, 1, 1, 20)), output_scale=0.5, rope_dim=20, **_TABLE), DIMS)


@case("rope", (DataType.FLOAT,))
def broadcast_angles(c: Builder) -> None:
    operands = {"x": c.input(DIMS), "freqs": _angles(c, (2, 1, 9, 16))}
    c.output(c.graph.node("rope", rope_dim=16, rope_offset_ext=6, **operands)["y"], DIMS)


@case("rope_backward")
def scaled_tail_(c: Builder) -> None:
    c.output(
        c.graph.rope_backward(c.input(DIMS), _angles(c, (9, 1, 1, 20)), output_scale=0.5, rope_dim=20, **_TABLE), DIMS
    )


@case("rope_backward", (DataType.FLOAT,))
def broadcast_angles_(c: Builder) -> None:
    operands = {"dy": c.input(DIMS), "freqs": _angles(c, (2, 1, 9, 16))}
    c.output(c.graph.node("rope_backward", rope_dim=16, rope_offset_ext=6, **operands)["dx"], DIMS)
