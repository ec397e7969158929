"""Causal conv1d on sequences with states, by PyTorch's conv1d."""

from itertools import pairwise

import torch
import torch.nn.functional as F


def convolved(x, weight, bias, activation, offsets=None, states=None):
    """The result, with zeros outside the sequences, and the final states."""
    spans = [(b, 0, x.shape[2]) for b in range(len(x))]
    if offsets is not None:
        spans = [(0, *span) for span in pairwise(offsets.long().tolist())]
    if states is None:
        states = x.new_zeros(len(spans), x.shape[1], weight.shape[1] - 1)
    y, finals = torch.zeros_like(x), []
    for (batch, start, end), state in zip(spans, states):
        signal = torch.cat([state, x[batch, :, start:end]], 1)
        finals.append(signal[:, end - start :])
        if end > start:
            z = F.conv1d(signal, weight[:, None], bias, groups=len(weight))[:, start - end :]
            y[batch, :, start:end] = F.silu(z) if activation in ("silu", "swish") else z
    return y, torch.stack(finals)
