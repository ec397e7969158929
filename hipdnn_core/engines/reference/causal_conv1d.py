"""Causal conv1d, a sequence at a time. Tap `j` of a filter of width `n` looks `n - 1 - j` steps back."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from ...graph.node import Node
from ...ops.causal_conv1d import CausalConv1dActivation, causal_conv1d, causal_conv1d_backward, state_dims
from .values import Values, computes, round_to


class _Sequence(NamedTuple):
    place: tuple[Any, ...]
    """Its index in x."""
    row: int
    """Of the states."""
    signal: np.ndarray
    """Its initial state and then its samples, for each channel."""
    taps: list[slice]
    """What each tap takes of the signal."""
    z: np.ndarray
    """The result before the activation."""


def _sequences(node: Node, values: Values) -> Iterator[_Sequence]:
    x, weight = (values.read(node[port], np.float64) for port in ("x", "weight"))
    bias = values.read(node["bias"], np.float64)[:, None] if "bias" in node else 0
    states = values.read(node["initial_state"], np.float64) if "initial_state" in node else np.zeros(state_dims(node))
    places: list[tuple[Any, ...]] = [np.s_[batch, :, :] for batch in range(len(x))]
    if "cu_seqlens" in node:
        offsets = np.clip(values.read(node["cu_seqlens"], np.int64), 0, x.shape[2])
        places = [np.s_[0, :, start:end] for start, end in pairwise(offsets)]
    rows = values.read(node["state_indices"]).tolist() if "state_indices" in node else range(len(places))
    for place, row in zip(places, rows):
        if 0 <= row < len(states):
            signal, length = np.concatenate([states[row], x[place]], 1), x[place].shape[1]
            starts = range(states.shape[2] + 1 - weight.shape[1], states.shape[2] + 1)
            taps = [slice(start, start + length) for start in starts]
            terms = (weight[:, tap, None] * signal[:, taken] for tap, taken in enumerate(taps))
            yield _Sequence(place, row, signal, taps, sum(terms, np.zeros(x[place].shape)) + bias)


def _has_silu(node: Node) -> bool:
    return bool(node.attr("activation") == CausalConv1dActivation.SILU)


@computes(causal_conv1d)
def _forward(node: Node, values: Values) -> None:
    y, final, states = np.zeros(node["x"].dims), node.get("final_state"), np.zeros(state_dims(node))
    for place, row, signal, _, z in _sequences(node, values):
        y[place] = z / (1 + np.exp(-z)) if _has_silu(node) else z
        states[row] = signal[:, z.shape[1] :]
        if final and not final.is_virtual:  # a pool's other rows stay as they are
            values.write_part(final, row * final.strides[0], states[row, None])
    values.write(node["y"], y)
    if final:
        values.keep(final, round_to(states, final.dtype))


@computes(causal_conv1d_backward)
def _backward(node: Node, values: Values) -> None:
    weight, dy = (values.read(node[port], np.float64) for port in ("weight", "dy"))
    dx, dweight, dbias = np.zeros(dy.shape), np.zeros(weight.shape), np.zeros(len(weight))
    d_initial = np.zeros(state_dims(node))
    d_final = values.read(node["d_final_state"], np.float64) if "d_final_state" in node else d_initial.copy()
    for place, row, signal, taps, z in _sequences(node, values):
        sigmoid = 1 / (1 + np.exp(-z))
        dz = dy[place] * (sigmoid * (1 + z * (1 - sigmoid)) if _has_silu(node) else 1)
        d_signal = np.concatenate([np.zeros(z.shape), d_final[row]], 1)
        for tap, taken in enumerate(taps):
            d_signal[:, taken] += weight[:, tap, None] * dz
            dweight[:, tap] += (signal[:, taken] * dz).sum(1)
        dbias += dz.sum(1)
        d_initial[row], dx[place] = np.split(d_signal, d_initial.shape[2:], 1)
    for port, gradient in {"dx": dx, "dweight": dweight, "dbias": dbias, "d_initial_state": d_initial}.items():
        values.write(node.get(port), gradient)
