"""Seeded random graphs of many ops. `python -m tests.random_graphs FIRST COUNT` checks a range of them on the GPU."""

import math
import sys
from collections import Counter
from random import Random
from typing import Any, NamedTuple

import numpy as np

from cudnn_compat._tools.trials import Outcome, Status, outcome_of, run_all
from cudnn_compat._tools.workers import default_jobs
from hipdnn_core import DataType, NormFwdPhase, ReductionMode, ReshapeMode, current_device, packed_strides
from hipdnn_core.graph.layout import repeats_elements
from hipdnn_core.testing import build_for, build_reference, run_plan
from hipdnn_core.testing.cases import Builder
from hipdnn_core.testing.cases.table import FLOATS
from tests.in_place import run_over

SIZES = (1, 1, 2, 3, 4, 5, 7, 8, 12, 16, 17, 24, 33, 64, 70)
LARGEST = 40_000


class Value(NamedTuple):
    tensor: Any
    dims: tuple[int, ...]
    is_exact: bool = False
    """Its values fit the graph's own type. Only such values are narrowed, so that no rounding can flip."""


class RandomGraph:
    def __init__(self, seed):
        self.case = Builder(FLOATS[seed % 3], "packed", seed=seed)
        self.graph, self.random = self.case.graph, self.case.random
        self.unread, self.over, self.placing = {}, {}, Random(seed)
        self.values = [self.fresh(self.dims())]
        ops = [self.unary] * 3 + [self.binary] * 5 + [self.matmul] * 3 + [self.transpose, self.reshape, self.slice]
        ops += [self.concatenate, self.convolution, self.gradient, self.norm, self.reduction, self.attention]
        for _ in range(self.random.integers(3, 10)):
            self.keep(self.pick(ops)(self.take()))
        for value in self.values[1:]:
            if value.tensor in self.unread or self.random.random() < 0.15:
                dtype = self.pick(FLOATS) if value.tensor in self.unread else DataType.FLOAT
                self.case.output(value.tensor, value.dims, dtype, self.strides(value.dims))
                self.place(value.tensor)

    def place(self, output):
        """Choose an input to bind it over: mostly one of its dims, whose layout it takes, or else any, anywhere."""
        taken = {uid for uid, _ in self.over.values()}
        tensors = self.graph.model.find_tensors()
        free = [t for t in tensors if t.uid in self.case.inputs and t.uid not in taken and not t.is_scalar]
        alike = [t for t in free if t.dims == output.dims and not repeats_elements(t.dims, t.strides)]
        if alike and self.placing.random() < 0.8:
            input = self.placing.choice(alike)
            if output in self.unread:
                self.case.precisions[output.uid] = output.dtype = input.dtype
            self.over[output.set_stride(input.strides).uid] = input.uid, 0
        elif free:
            self.over[output.uid] = self.placing.choice(free).uid, self.placing.choice([0, 0, 16, 256])

    def pick(self, options):
        return options[self.random.integers(len(options))]

    def dims(self):
        while math.prod(dims := tuple(self.pick(SIZES) for _ in range(4))) > LARGEST // 8:
            pass
        return dims

    def size_for(self, x, axis):
        """A new size for an axis, which keeps the tensor small."""
        return self.pick([size for size in SIZES if size == 1 or size * math.prod(x.dims) <= LARGEST * x.dims[axis]])

    def strides(self, dims, may_repeat=False):
        order = self.pick([range(4), range(4), (0, 2, 3, 1), tuple(self.random.permutation(4))])
        gaps = self.pick([0, 0, 1, 8])
        strides = packed_strides([size + gaps * (axis == order[-1]) for axis, size in enumerate(dims)], order)
        repeated = self.random.integers(24) if may_repeat else -1
        return [0 if axis == repeated else stride for axis, stride in enumerate(strides)]

    def fresh(self, dims, scale=1.0):
        strides = self.strides(dims, may_repeat=True)
        drawn = self.random.standard_normal([size if stride else 1 for size, stride in zip(dims, strides)])
        values = np.broadcast_to(drawn * scale, dims)
        return Value(self.case.input(dims, values=values, strides=strides), tuple(dims), True)

    def take(self, candidates=None):
        value = self.pick(candidates or self.values[-2:] * 2 + self.values)
        self.unread.pop(value.tensor, None)
        return value

    def keep(self, value):
        self.values.append(value)
        self.unread[value.tensor] = None

    def narrowed(self, x):
        if not x.is_exact:
            return x.tensor
        return self.graph.identity(x.tensor).set_data_type(self.case.dtype)

    def unary(self, x):
        name = self.pick(["relu", "neg", "abs", "tanh", "sigmoid", "gelu", "swish", "softplus"])
        return Value(getattr(self.graph, name)(x.tensor), x.dims, x.is_exact and name in ("relu", "neg", "abs"))

    def binary(self, x):
        alike = [v for v in self.values if v is not x and all(a in (1, b) for a, b in zip(v.dims, x.dims))]
        choice = self.random.random()
        if alike and choice < 0.6:
            y = self.take(alike)
        elif choice < 0.9:
            y = self.fresh([self.pick([size, size, 1]) for size in x.dims])
        else:
            y = Value(self.case.scalar(self.random.normal()), (1,) * 4)
        name = self.pick(["add", "sub", "mul", "max", "min"])
        operands = (x.tensor, y.tensor)[:: self.pick([1, -1])]
        return Value(getattr(self.graph, name)(*operands), x.dims, x.is_exact and y.is_exact and name in ("max", "min"))

    def matmul(self, x):
        batch, (rows, columns) = [self.pick([size, 1]) for size in x.dims[:2]], x.dims[2:]
        if self.random.random() < 0.7:
            other = self.fresh((*batch, columns, self.size_for(x, 3)), columns**-0.5)
            return Value(self.graph.matmul(self.narrowed(x), other.tensor), (*x.dims[:3], other.dims[3]))
        other = self.fresh((*batch, self.size_for(x, 2), rows), rows**-0.5)
        return Value(self.graph.matmul(other.tensor, self.narrowed(x)), (*x.dims[:2], other.dims[2], columns))

    def transpose(self, x):
        order = self.random.permutation(4).tolist()
        return Value(self.graph.transpose(x.tensor, order), tuple(x.dims[axis] for axis in order), x.is_exact)

    def reshape(self, x):
        dims, left = [], math.prod(x.dims)
        for _ in range(3):
            dims.append(self.pick([size for size in range(1, min(left, 100) + 1) if left % size == 0]))
            left //= dims[-1]
        y = self.graph.reshape(x.tensor, reshape_mode=ReshapeMode.LOGICAL).set_dim([*dims, left])
        return Value(y, (*dims, left), x.is_exact)

    def slice(self, x):
        parts = [slice(self.pick([0, 0, size // 2]), size, self.pick([1, 1, 2])) for size in x.dims]
        dims = tuple(len(range(size)[part]) for size, part in zip(x.dims, parts))
        return Value(self.graph.slice(x.tensor, parts), dims, x.is_exact)

    def concatenate(self, x):
        axis = int(self.random.integers(4))
        y = self.take([v for v in self.values if all(a == axis or v.dims[a] == x.dims[a] for a in range(4))])
        dims = tuple(size + y.dims[axis] * (at == axis) for at, size in enumerate(x.dims))
        return Value(self.graph.concatenate([x.tensor, y.tensor], axis), dims, x.is_exact and y.is_exact)

    def window(self):
        """Filter sizes, and the keywords of a convolution whose padding covers the filter."""
        sizes, steps = ([self.pick(options) for _ in range(2)] for options in ([1, 2, 3], [1, 1, 2]))
        before = [int(self.random.integers(size)) for size in sizes]
        after = [size - 1 - first for size, first in zip(sizes, before)]
        return sizes, {"pre_padding": before, "post_padding": after, "stride": steps, "dilation": [1, 1]}

    def convolution(self, x):
        (sizes, window), channels = self.window(), x.dims[1]
        groups = self.pick([1, 1, *(count for count in (2, 4, channels) if channels % count == 0)])
        filters = groups * max(self.size_for(x, 1) // groups, 1)
        weight = self.fresh((filters, channels // groups, *sizes), (channels // groups * math.prod(sizes)) ** -0.5)
        image = [-(-size // step) for size, step in zip(x.dims[2:], window["stride"])]
        return Value(self.graph.conv_fprop(self.narrowed(x), weight.tensor, **window), (x.dims[0], filters, *image))

    def gradient(self, dy):
        (sizes, window), channels = self.window(), self.size_for(dy, 1)
        image = (dy.dims[0], channels, *(size * step for size, step in zip(dy.dims[2:], window["stride"])))
        filters = (dy.dims[1], channels, *sizes)
        if self.random.random() < 0.5:
            weight = self.fresh(filters, (dy.dims[1] * math.prod(sizes)) ** -0.5)
            return Value(self.graph.conv_dgrad(self.narrowed(dy), weight.tensor, **window).set_dim(image), image)
        x = self.fresh(image, (math.prod(dy.dims) / dy.dims[1]) ** -0.5)
        return Value(self.graph.conv_wgrad(x.tensor, self.narrowed(dy), **window).set_dim(filters), filters)

    def norm(self, x):
        if x.dims[3] == 1:
            return self.unary(x)
        scale, bias = (self.fresh((1, 1, 1, x.dims[3])).tensor for _ in range(2))
        method = self.pick([self.graph.layernorm, self.graph.rmsnorm]) if min(x.dims) > 1 else self.graph.rmsnorm
        epsilon = self.case.scalar(0.25)  # a small one would magnify rounding in nearly constant rows
        y = method(x.tensor, scale, bias=bias, epsilon=epsilon, forward_phase=NormFwdPhase.INFERENCE)[0]
        return Value(y, x.dims)

    def reduction(self, x):
        dims, mode = tuple(self.pick([size, 1]) for size in x.dims), self.pick(["MAX", "AMAX", "MIN", "NORM2"])
        return Value(self.graph.reduction(x.tensor, ReductionMode[mode]).set_dim(dims), dims)

    def attention(self, q):
        if q.dims[3] > 128:
            return self.transpose(q)
        dims = (q.dims[0], self.pick([q.dims[1], 1]), self.size_for(q, 2), q.dims[3])
        k, v = (self.case.input(dims, DataType.FLOAT, strides=self.strides(dims)) for _ in range(2))
        bound = 0 if self.random.integers(2) else None
        (o,) = self.graph.sdpa(self.graph.tanh(q.tensor), k, v, attn_scale_value=q.dims[3] ** -0.5, right_bound=bound)
        return Value(o, q.dims)


def check(seed, device):
    """Runs the graph on separate buffers, and then with its outputs over its inputs."""
    drawn = RandomGraph(seed)
    case, graph = drawn.case, drawn.case.lowered()
    want, executable = run_plan(build_reference(graph), case.inputs), build_for(graph, device)
    case.check(run_plan(executable, case.inputs, skew=int(seed % 7 == 0)), want)
    case.check(run_over(executable, case.inputs, drawn.over), want)


def _attempt(seed):
    return outcome_of(lambda: check(seed, current_device()) or Outcome(Status.MATCHED))


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    statuses = Counter()
    for seed, outcome in run_all(_attempt, range(first, first + count), default_jobs(), 120):
        statuses[str(outcome.status)] += 1
        if not outcome.status.is_good:
            print(f"seed {seed}: {outcome.status}: {outcome.brief_reason}", flush=True)
    print(dict(statuses))
    sys.exit(statuses[Status.MATCHED] < count)
