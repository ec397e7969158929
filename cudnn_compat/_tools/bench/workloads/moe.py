"""A mixture of experts' grouped GEMM, with the tokens routed at random."""

from dataclasses import dataclass, replace
from random import Random
from typing import Self

import numpy as np

from hipdnn_core import DataType

from .base import Declaration, Eager, Tensors, Workload, other_size, redrawn


@dataclass(frozen=True)
class GroupedMatmul(Workload):
    experts: int
    m: int
    n: int
    k: int

    family = "mixture of experts"

    def __str__(self) -> str:
        return f"{self.experts} experts, {self.m} tokens, N {self.n}, K {self.k}"

    @property
    def flops(self) -> int:
        return 2 * self.m * self.n * self.k

    def resized(self) -> Self:
        return replace(self, m=other_size(self.m))

    def varied(self, random: Random) -> Self:
        sizes = {name: redrawn(random, getattr(self, name), 128) for name in "nk"}
        return replace(self, experts=redrawn(random, self.experts, 4), m=redrawn(random, self.m, 8), **sizes)

    def declare(self, d: Declaration) -> None:
        c = d.graph.moe_grouped_matmul(
            d.input("tokens", (1, self.m, self.k)),
            d.input("weights", (self.experts, self.k, self.n), (0, 2, 1), spread=self.k**-0.5),
            d.input("starts", (self.experts, 1, 1), dtype=DataType.INT32),
            mode=d.cudnn.moe_grouped_matmul_mode.NONE,
            compute_data_type=d.type(DataType.FLOAT),
        )
        d.output("c", c, (1, self.m, self.n))

    def complete(self, t: Tensors) -> None:
        t["starts"].view(-1).copy_(t["starts"].new_tensor(np.cumsum([0, *self._counts[:-1]])))

    def eager(self, t: Tensors) -> Eager:
        import torch

        groups = list(zip(t["tokens"][0].split(self._counts), t["weights"]))
        return lambda: {"c": torch.cat([tokens @ weight for tokens, weight in groups])}

    @property
    def _counts(self) -> list[int]:
        return [int(n) for n in np.random.default_rng(0).multinomial(self.m, [1 / self.experts] * self.experts)]
