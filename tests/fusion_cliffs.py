"""Times random fusions of real sizes against eager PyTorch, to find the ones that the planner should not make.

    python -m tests.fusion_cliffs FIRST_SEED COUNT

It needs a GPU, checks every result, and prints the slowest first.
"""

import sys
from dataclasses import dataclass
from functools import cached_property
from random import Random

from cudnn_compat._tools.bench.record import Record
from cudnn_compat._tools.bench.running import Settings, run_workloads
from cudnn_compat._tools.bench.workloads import Declaration, Workload
from cudnn_compat._tools.workers import default_jobs
from hipdnn_core import DataType, current_device

UNARY = {"relu": "relu", "gelu": "gelu", "swish": "silu", "tanh": "tanh", "sigmoid": "sigmoid"}
"""cuDNN's names, and torch.nn.functional's."""
ROW_MAJOR, COLUMN_MAJOR, NHWC, NCHW = (0, 1, 2), (0, 2, 1), (0, 2, 3, 1), (0, 1, 2, 3)


class Chain:
    """One value on its way through a graph, and the same steps in PyTorch."""

    def __init__(self, d, random):
        self.d, self.random, self.words, self.steps, self.outputs = d, random, [], [], {}
        if random.random() < 0.6:
            self.dims = (1, random.choice([64, 1000, 4096, 16384]), random.choice([128, 1024, 4096]))
            self.orders = [ROW_MAJOR] * 3 + [COLUMN_MAJOR]
        else:
            side, channels = random.choice([(56, 64), (28, 128), (14, 512)])
            self.dims = (random.choice([8, 64]), channels, side, side)
            self.orders = [NHWC] * 3 + [NCHW]
        self.value, name = self.input(self.dims)
        self.step(f"{list(self.dims)}", self.value, lambda t, _: t[name])

    def input(self, dims, spread=1):
        name, order = f"in{len(self.d.inputs)}", self.random.choice(self.orders)
        self.words += ["(turned)"] * (order != self.orders[0] and sum(size > 1 for size in dims) > 1)
        return self.d.input(name, dims, order, spread=spread), name

    def step(self, word, value, eager):
        self.words.append(word)
        self.value = value
        self.steps.append(eager)

    def narrow(self):
        return self.value.set_data_type(self.d.type(DataType.BFLOAT16))

    def unary(self):
        import torch

        name = self.random.choice(list(UNARY))
        function = getattr(torch.nn.functional, UNARY[name])
        self.step(name, getattr(self.d.graph, name)(self.value), lambda _, x: function(x))

    def binary(self):
        kept = self.random.choice([range(len(self.dims)), [1], [len(self.dims) - 1]])
        other, name = self.input(tuple(size if axis in kept else 1 for axis, size in enumerate(self.dims)))
        word = self.random.choice(["add", "mul"])
        value = getattr(self.d.graph, word)(self.value, other)
        self.step(f"{word}{list(kept)}", value, lambda t, x: getattr(x, word)(t[name]))

    def product(self):
        import torch

        if len(self.dims) == 3:
            n = self.random.choice([64, 256, 1024, 4096])
            b, name = self.input((1, self.dims[2], n), self.dims[2] ** -0.5)
            self.step(f"matmul{n}", self.d.graph.matmul(self.narrow(), b), lambda t, x: x @ t[name])
            self.dims = (*self.dims[:2], n)
            return
        k, side = self.random.choice([64, 256]), self.random.choice([1, 3])
        w, name = self.input((k, self.dims[1], side, side), (self.dims[1] * side * side) ** -0.5)
        y = self.d.graph.conv_fprop(self.narrow(), w, padding=[side // 2] * 2, stride=[1, 1], dilation=[1, 1])
        self.step(f"conv{side}x{side}k{k}", y, lambda t, x: torch.nn.functional.conv2d(x, t[name], padding=side // 2))
        self.dims = (self.dims[0], k, *self.dims[2:])

    def store(self):
        name, order = f"out{len(self.outputs)}", self.random.choice(self.orders)
        self.words.append("store" + " (turned)" * (order != self.orders[0]))
        self.d.output(name, self.d.graph.identity(self.value), self.dims, order)
        self.outputs[name] = len(self.steps), lambda x: x

    def total(self):
        import torch

        name, rank = f"out{len(self.outputs)}", len(self.dims)
        kept = self.random.choice([[], [1], [2] if rank == 3 else [0, 1]])
        axes = [axis for axis in range(rank) if axis not in kept]
        self.words.append(f"norm2{kept}")
        result = self.d.graph.reduction(self.value, self.d.cudnn.reduction_mode.NORM2)
        dims = tuple(size if axis in kept else 1 for axis, size in enumerate(self.dims))
        self.d.output(name, result, dims, dtype=DataType.FLOAT, precision=DataType.BFLOAT16)
        self.outputs[name] = len(self.steps), lambda x: torch.linalg.vector_norm(x, 2, axes, dtype=torch.float32)


@dataclass(frozen=True)
class RandomFusion(Workload):
    seed: int
    family = "fusion"

    def __str__(self):
        return " ".join(self._chain.words)

    def __reduce__(self):
        return RandomFusion, (self.seed,)

    @cached_property
    def _chain(self):
        return self.declare(Declaration())

    def declare(self, d):
        chain = Chain(d, random := Random(self.seed))
        pointwise, taps = [chain.unary, chain.binary, chain.binary], [chain.store, chain.total]
        for stage in range(random.choice([1, 1, 2])):
            for step in random.choices(pointwise, k=random.choice([0, 0, 1, 3] if stage == 0 else [0, 1])):
                step()
            if stage or random.random() < 0.8:
                chain.product()
            for step in random.choices(2 * pointwise + taps, k=random.randrange(1, 6)):
                step()
        random.choice([chain.store, *taps])()
        return chain

    def eager(self, t):
        def run():
            values = [None]
            for step in self._chain.steps:
                values.append(step(t, values[-1]))
            return {name: last(values[count]) for name, (count, last) in self._chain.outputs.items()}

        return run

    def resized(self):
        return self


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    workloads = {str(seed): RandomFusion(seed) for seed in range(first, first + count)}
    settings = Settings(current_device(), False, True, 0, [], False, default_jobs(), 120)
    rows = list(run_workloads(workloads, settings, Record({}, "")))
    for row in sorted(rows, key=lambda row: (row.torch[0].device_us or 0) / (row.ours[0].device_us or 1e9)):
        ours, eager = row.ours[0], row.torch[0]
        print(f"{row.name}: {ours.device_us or ours.reason} µs, PyTorch {eager.device_us} µs: {workloads[row.name]}")
