"""Random tensors."""

import numpy as np

from ...graph.node import Node
from ...ops.rng import RngDistribution, rng
from .philox import uniform
from .values import Values, computes


@computes(rng)
def _rng(node: Node, values: Values) -> None:
    seed = values.read(node["seed"]).item() if "seed" in node else node.attr("seed_value")
    offset = values.read(node["offset"]).item() if "offset" in node else 0
    index = np.arange(node["y"].volume).reshape(node["y"].dims)
    if node.attr("distribution") == RngDistribution.NORMAL:  # Box and Muller's transform
        radius = np.sqrt(-2 * np.log(1 - uniform(seed, offset, 2 * index)))
        drawn = radius * np.cos(2 * np.pi * uniform(seed, offset, 2 * index + 1))
    else:
        drawn = uniform(seed, offset, index)
    if node.attr("distribution") == RngDistribution.BERNOULLI:
        drawn = drawn < np.float32(node.attr("bernoulli_probability"))
    values.write(node["y"], drawn)
