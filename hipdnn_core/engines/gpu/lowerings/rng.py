"""Random tensors, as expressions of each element's index."""

from ....graph.layout import packed_strides
from ....graph.node import Node
from ....graph.types import DataType
from ....ops.rng import RngDistribution, rng
from ..expressions import apply, constant, iota, number
from ..planner import Planner, lowers


@lowers(rng)
def _rng(node: Node, planner: Planner) -> None:
    y, distribution = node["y"], node.attr("distribution")
    seed = planner.read(node["seed"]) if "seed" in node else number(node.attr("seed_value"), DataType.INT64)
    offset = planner.read(node["offset"]) if "offset" in node else constant(0, DataType.INT64)
    function = "normal" if distribution == RngDistribution.NORMAL else "uniform"
    index = iota(y.dims, packed_strides(y.dims))
    drawn = apply(f"philox.{function}({{0}}, {{1}}, {{2}})", DataType.FLOAT, seed, offset, index)
    if distribution == RngDistribution.BERNOULLI:
        drawn = apply("{0} < {1}", DataType.BOOLEAN, drawn, number(node.attr("bernoulli_probability")))
    planner.define(y, drawn)
