"""Random tensors, as expressions of each element's index."""

from ....graph.layout import packed_strides
from ....graph.node import Node
from ....graph.types import DataType
from ....ops.rng import RngDistribution, rng
from ..fusion.planner import Planner, lowers
from ..ir.expressions import apply, constant, iota, number
from ..ir.primitives import Op


@lowers(rng)
def _rng(node: Node, planner: Planner) -> None:
    y, distribution = node["y"], node.attr("distribution")
    seed = planner.read(node["seed"]) if "seed" in node else number(node.attr("seed_value"), DataType.INT64)
    offset = planner.read(node["offset"]) if "offset" in node else constant(0, DataType.INT64)
    draw = Op.PHILOX_NORMAL if distribution == RngDistribution.NORMAL else Op.PHILOX_UNIFORM
    index = iota(y.dims, packed_strides(y.dims))
    drawn = apply(draw, seed, offset, index)
    if distribution == RngDistribution.BERNOULLI:
        drawn = drawn < number(node.attr("bernoulli_probability"))
    planner.define(y, drawn)
