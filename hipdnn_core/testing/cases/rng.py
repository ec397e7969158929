"""Random tensors."""

from typing import Any

from ...graph.types import DataType
from ...ops.rng import RngDistribution
from .table import Builder, case

DIMS = (2, 5, 33)


def _state(c: Builder) -> dict[str, Any]:
    """Both use their upper 32 bits."""
    values = {"seed": -(2**40) - 7, "offset": 2**35 + 12}
    return {port: c.input((1, 1, 1), DataType.INT64, [[[value]]]) for port, value in values.items()}


@case("rng")
def uniform(c: Builder) -> None:
    c.output(c.graph.node("rng", distribution=RngDistribution.UNIFORM, **_state(c))["y"], DIMS)


@case("rng", (DataType.FLOAT,))
def normal(c: Builder) -> None:
    c.output(c.graph.node("rng", distribution=RngDistribution.NORMAL, seed_value=2**33 + 5)["y"], DIMS)


@case("rng", (DataType.HALF,))
def dropout(c: Builder) -> None:
    options = {"distribution": RngDistribution.BERNOULLI, "bernoulli_probability": 0.7, "dim": DIMS}
    keep = c.graph.node("rng", **options, **_state(c))["y"]
    c.output(c.graph.mul(c.input(DIMS), keep), DIMS)
