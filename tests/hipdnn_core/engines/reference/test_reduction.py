import math

import pytest
import torch

from hipdnn_core.testing.cases.reduction import SHAPES
from tests.oracles import check_against_torch

MODES = {
    "add": torch.sum,
    "mul": torch.prod,
    "min": torch.amin,
    "max": torch.amax,
    "amax": lambda x, axis: torch.linalg.vector_norm(x, math.inf, axis),
    "avg": torch.mean,
    "norm1": lambda x, axis: torch.linalg.vector_norm(x, 1, axis),
    "norm2": lambda x, axis: torch.linalg.vector_norm(x, 2, axis),
    "mul_no_zeros": lambda x, axis: torch.stack([row[row != 0].prod() for row in x]),
}


def scaled_by_amax(x, scale):
    amax = (x * scale).abs().amax(-1, True)
    return x * scale / amax, amax.sqrt()


def groups(offsets, x):
    return x[0].tensor_split(offsets.long().flatten().tolist())[1:]


def softmax(p):
    return p.softmax(-1).nan_to_num(0), p.logsumexp(-1, True)


def softmax_with_sink(p, sink):
    scores = torch.cat([p, sink.expand(*p.shape[:-1], 1)], -1)
    (s, stats), top = softmax(scores), scores.amax(-1, True)
    return s[..., :-1], stats / math.log(2), top, (stats - top).exp()


ORACLES = {
    **{f"reduction/{mode}": lambda x, f=f: f(x.flatten(1), 1).view(-1, 1, 1) for mode, f in MODES.items()},
    **{f"reduction/{name}": lambda x, kept=kept: x.sum_to_size(kept) for name, (_, kept) in SHAPES.items()},
    "reduction/integers": lambda x: (x.sum(1, True), x.amax(0, True)),
    "reduction/max_of_nan": lambda x: x.amax(1, True),
    "reduction/scaled_by_amax": scaled_by_amax,
    "reduction/grouped_columns": lambda at, x: torch.stack([rows.mean(0, True) for rows in groups(at, x)]).nan_to_num(),
    "reduction/grouped_amax": lambda at, x: torch.tensor(
        [[[rows.abs().numpy().max(initial=0)]] for rows in groups(at, x)[:3]]
    ),
    "custom_reduction/argmax": lambda x: x.max(2, True),
    "custom_reduction/argmax_of_a_long_row": lambda x: x.max(1, True),
    "custom_reduction/fused_hypotenuse": lambda x, w: 1 / torch.linalg.vector_norm(x * w, 2, (0, 2), True),
    "softmax/biased": lambda p, bias: softmax(p + bias),
    "softmax/sink": softmax_with_sink,
    "softmax/extremes": softmax,
    "softmax/wide": softmax,
}


@pytest.mark.parametrize("name", ORACLES)
def test_agrees_with_torch(name):
    check_against_torch(name, ORACLES[name])
