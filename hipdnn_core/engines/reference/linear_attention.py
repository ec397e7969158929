"""Linear attention, one update after another in float64, with all heads at once."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from ...graph.node import Node
from ...ops.linear_attention import (
    GATE_LOWER_BOUND,
    GRADIENTS,
    GUARD_MARGIN,
    GUARD_TOLERANCE,
    LINEAR_ATTENTION_OPS,
    SMALLEST_LINEAR_GATE,
    GateDomain,
    Pass,
    Recurrence,
    describe,
)
from .values import Values, computes, round_to

Arrays = dict[str, np.ndarray]


def _sigmoid(x: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-x))


def _times(states: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return np.einsum("hvk,hk->hv", states, vectors)


def _times_transposed(states: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return np.einsum("hvk,hv->hk", states, vectors)


def _outer(values: np.ndarray, keys: np.ndarray) -> np.ndarray:
    return values[:, :, None] * keys[:, None, :]


@dataclass
class _Updates:
    """The operands of S = D + (write - D erase) key^T and o = S query, where D = S exp(log_decay); or their gradients.

    Each is [updates, heads, size]. A scalar gate has the size 1.
    """

    query: np.ndarray
    key: np.ndarray
    erase: np.ndarray
    write: np.ndarray
    log_decay: np.ndarray

    def step(self, row: int, state: np.ndarray) -> np.ndarray:
        decayed = state * np.exp(self.log_decay[row])[:, None, :]
        return decayed + _outer(self.write[row] - _times(decayed, self.erase[row]), self.key[row])

    def step_back(self, row: int, before: np.ndarray, d_after: np.ndarray, gradients: "_Updates") -> np.ndarray:
        """The gradient of the state before the update. The operands' go into their row of `gradients`."""
        decay = np.exp(self.log_decay[row])[:, None, :]
        decayed = before * decay
        gradients.key[row] = _times_transposed(d_after, self.write[row] - _times(decayed, self.erase[row]))
        gradients.write[row] = _times(d_after, self.key[row])
        gradients.erase[row] = -_times_transposed(decayed, gradients.write[row])
        d_decayed = d_after - _outer(gradients.write[row], self.erase[row])
        gradients.log_decay[row] = _summed_to((d_decayed * decayed).sum(1), self.log_decay[row].shape)
        return d_decayed * decay


def _summed_to(gradient: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """The gradient of an operand of this shape, whose last axis may have been broadcast."""
    return gradient if gradient.shape == shape else gradient.sum(-1, keepdims=True)


class _Problem:
    """A node's inputs as the recurrence's operands, and the way back for their gradients."""

    def __init__(self, node: Node, values: Values) -> None:
        self.r = r = describe(node)
        self.node, self.values = node, values
        self.given = {port: values.read(node[port], np.float64) for port in node.inputs if port != "state_checkpoints"}
        offsets = np.clip(values.read(node["cu_seqlens"], np.int64), 0, r.tokens) * r.updates
        self.spans = [range(start, end) for start, end in pairwise(offsets)]
        self.is_used = np.zeros(r.tokens, bool)
        for span in self.spans:
            self.is_used[span.start // r.updates : span.stop // r.updates] = True

        self.query, self.query_norm = self._normalized(self._by_token("q", r.key_dim))
        self.key, self.key_norm = self._normalized(self._by_update("k", r.key_dim))
        self.value = self._by_update("v", r.value_dim)
        log_decay, self.gate_gradients = self._decay() if r.erases else self._step_size()
        if r.erases:
            self.beta, self.beta_slope = self._beta(log_decay)
        self.strength = self._by_update("w", r.value_dim) if r.family == "gdn2" else self.beta
        self.updates = _Updates(
            self.spread(self.query * r.scale, r.updates - 1),
            self.key,
            self.beta * self.key * r.erases,
            self.strength * self.value,
            self.spread(log_decay, 0),
        )

    def spread(self, by_token: np.ndarray, update: int) -> np.ndarray:
        """Each token's row at one of its updates, and zeros at the others."""
        rows = np.zeros((self.r.tokens * self.r.updates, *by_token.shape[1:]))
        rows[update :: self.r.updates] = by_token
        return rows

    def of_reads(self, by_update: np.ndarray) -> np.ndarray:
        return by_update[self.r.updates - 1 :: self.r.updates]

    def used(self, by_token: np.ndarray) -> np.ndarray:
        """Zeros for the tokens that are in no sequence, whatever their inputs hold."""
        return np.where(self.is_used[:, None, None], by_token, 0)

    def _by_token(self, port: str, size: int) -> np.ndarray:
        if port not in self.given:
            return np.zeros((self.r.tokens, self.r.heads, size))
        return self.used(np.repeat(self.given[port], self.r.heads // self.given[port].shape[1], 1))

    def _by_update(self, port: str, size: int) -> np.ndarray:
        rows = self.r.tokens * self.r.updates
        if port not in self.given:
            return np.zeros((rows, self.r.heads, size))
        heads = self.given[port].shape[-2] if port in ("k", "v") else self.r.heads
        array = np.repeat(self.given[port].reshape(rows, heads, size), self.r.heads // heads, 1)
        return np.where(np.repeat(self.is_used, self.r.updates)[:, None, None], array, 0)

    def _normalized(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        if self.r.l2norm_epsilon is None:
            return x, None
        norm = np.sqrt((x * x).sum(-1, keepdims=True) + self.r.l2norm_epsilon)
        return x / norm, norm

    def _logits(self) -> np.ndarray:
        """g + dt_bias, as [tokens, heads, size]."""
        logits = self.given["g"] + self.given.get("dt_bias", 0)
        return self.used(logits if self.r.has_channel_gates else logits[..., None])

    def _decay(self) -> tuple[np.ndarray, Callable[[np.ndarray, np.ndarray], Arrays]]:
        """ln(alpha), and the function from its gradient (and beta's) to the gradients of the gate's inputs."""
        r, logits = self.r, self._logits()
        amplitude = np.exp(self.given.get("a_log", np.zeros(r.heads)))[:, None]
        log_decay, slope, a_log_slope = logits, np.ones_like(logits), np.zeros_like(logits)
        if r.option("safe_gate") and r.has_channel_gates:
            sigmoid = _sigmoid(amplitude * logits)
            log_decay = r.option("gate_lower_bound", GATE_LOWER_BOUND) * sigmoid
            slope = log_decay * (1 - sigmoid) * amplitude
            a_log_slope = slope * logits
        elif r.option("safe_gate"):
            log_decay = a_log_slope = -amplitude * np.logaddexp(0, logits)
            slope = -amplitude * _sigmoid(logits)
        elif r.option("gate_domain") is GateDomain.LINEAR:
            alpha = np.maximum(logits, SMALLEST_LINEAR_GATE)
            log_decay, slope = np.log(alpha), 1 / alpha

        def gradients(d_log_decay: np.ndarray, d_beta: np.ndarray) -> Arrays:
            dg = d_log_decay * slope
            d_a_log = (d_log_decay * a_log_slope).sum((0, 2))
            return {"g": dg, "dt_bias": dg.sum(0), "a_log": d_a_log, "beta": d_beta * self.beta_slope}

        return log_decay, gradients

    def _step_size(self) -> tuple[np.ndarray, Callable[[np.ndarray, np.ndarray], Arrays]]:
        """`_decay` for mamba2, whose dt is also its beta."""
        logits, rate = self._logits(), self.given["a"][:, None]
        free, slope = logits, np.ones_like(logits)
        if self.r.option("dt_softplus"):
            free, slope = np.logaddexp(0, logits), _sigmoid(logits)
        self.beta = dt = np.clip(free, self.r.option("dt_min"), self.r.option("dt_max"))

        def gradients(d_log_decay: np.ndarray, d_beta: np.ndarray) -> Arrays:
            dg = (d_log_decay * rate + d_beta) * slope * (dt == free)
            return {"g": dg, "dt_bias": dg.sum(0), "a": (d_log_decay * dt).sum((0, 2))}

        return rate * dt, gradients

    def _beta(self, log_decay: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        r = self.r
        beta = self._by_update("beta", r.key_dim if r.family == "gdn2" else 1)
        slope = np.ones_like(beta)
        if r.option("use_beta_sigmoid"):
            sigmoid = _sigmoid(beta)
            beta = sigmoid * (2 if r.option("allow_neg_eigval") else 1)
            slope = beta * (1 - sigmoid)
        return _guarded(r, beta, self.key, log_decay) if r.option("beta_guard") else beta, slope

    def input_gradients(self, d: _Updates) -> Arrays:
        """By port, at every head of the output, and not yet in the inputs' dims."""
        r = self.r
        d_strength = _summed_to(d.write * self.value, self.strength.shape)
        d_beta = _summed_to(d.erase * self.key, self.beta.shape) * r.erases + (0 if r.family == "gdn2" else d_strength)
        return {
            "q": _through_norm(self.of_reads(d.query) * r.scale, self.query, self.query_norm),
            "k": _through_norm(d.key + d.erase * self.beta * r.erases, self.key, self.key_norm),
            "v": d.write * self.strength,
            "w": d_strength,
            **self.gate_gradients(d.log_decay[:: r.updates], d_beta),
        }

    def states(self, port: str) -> np.ndarray:
        """One for each sequence. A pool's row that does not exist is zeros."""
        states = np.zeros((self.r.sequences, *self.r.state_dims))
        if port in self.given:
            for sequence, row in self.state_rows(len(self.given[port])):
                states[sequence] = self.given[port][row]
        return states

    def state_rows(self, count: int) -> list[tuple[int, int]]:
        rows = self.values.read(self.node["state_indices"]) if "state_indices" in self.node else range(count)
        return [(sequence, int(row)) for sequence, row in enumerate(rows) if 0 <= row < count]

    def folded(self, state: np.ndarray, summaries: np.ndarray, transitions: np.ndarray) -> np.ndarray:
        for summary, transition in zip(summaries, transitions):
            state = summary + (state @ transition if self.r.erases else state * np.exp2(transition)[:, None, None])
        return state

    def transitions(self) -> np.ndarray:
        r, updates = self.r, self.updates
        if not r.erases:
            totals = [updates.log_decay[span.start : span.stop].sum((0, 2)) / np.log(2) for span in self.spans]
            return np.reshape(totals, (r.sequences, r.heads))
        unwritten = _Updates(updates.query, updates.key, updates.erase, np.zeros_like(updates.key), updates.log_decay)
        transitions = np.zeros((r.sequences, r.heads, r.key_dim, r.key_dim)) + np.eye(r.key_dim)
        for sequence, span in enumerate(self.spans):
            for row in span:
                transitions[sequence] = unwritten.step(row, transitions[sequence])
        return transitions

    def skip(self) -> np.ndarray:
        """mamba2's d, for each head and channel."""
        return self.given.get("d", np.zeros(self.r.heads)).reshape(self.r.heads, -1)

    def write_rows(self, port: str, rows: list[tuple[int, np.ndarray]]) -> None:
        """Store some rows of an output, and leave the others as they are."""
        tensor = self.node[port]
        whole = np.zeros(tensor.dims)
        for row, state in rows[: None if port == "final_state" else tensor.dims[0]]:
            whole[row] = state
            if not tensor.is_virtual:
                self.values.write_part(tensor, row * tensor.strides[0], state[None])
        self.values.keep(tensor, round_to(whole, tensor.dtype))


def _through_norm(gradient: np.ndarray, unit: np.ndarray, norm: np.ndarray | None) -> np.ndarray:
    return gradient if norm is None else (gradient - unit * (gradient * unit).sum(-1, keepdims=True)) / norm


def _guarded(r: Recurrence, beta: np.ndarray, key: np.ndarray, log_decay: np.ndarray) -> np.ndarray:
    """Shrink the spread of a row of beta around its key-weighted mean, until the decayed erase does not expand."""
    dtype, weights = r.node["k"].dtype, key * key
    total, slowest = weights.sum(-1, keepdims=True), np.exp(2 * log_decay.max(-1, keepdims=True))

    def moments(beta: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The weighted sum, the spread, and the largest spread that is safe."""
        first, second = ((weights * beta**power).sum(-1, keepdims=True) for power in (1, 2))
        limit = (1 / slowest - 1) * (1 - (1 - first) ** 2 * slowest)
        return first, np.maximum(total * second - first**2, 0), np.maximum(limit, 0)

    first, spread, limit = moments(beta)
    expands, mean = spread > limit, first / total
    shrunk = mean + np.sqrt((1 - GUARD_MARGIN) * limit / spread) * (beta - mean)
    beta = round_to(np.where(expands, shrunk, beta), dtype).astype(np.float64)
    first, spread, limit = moments(beta)
    tolerance = GUARD_TOLERANCE * float(dtype.limits.eps) * (spread + 2 * first**2)
    return np.where(expands & (spread > limit + tolerance), round_to(first / total, dtype).astype(np.float64), beta)


def _forward(problem: _Problem) -> None:
    r, node, given, updates = problem.r, problem.node, problem.given, problem.updates
    states = problem.states("initial_state")
    if "preceding_state_update" in node:
        start = states[0] if r.sequences else np.zeros(r.state_dims)
        states[:1] = start = problem.folded(start, given["preceding_state_update"], given["preceding_transition"])
        problem.values.write(node.get("composed_initial_state"), start)
    reads, checkpoints = np.zeros_like(updates.write), []
    interval, after_block = r.checkpoint_interval, r.option("checkpoint_after_block")
    for sequence, span in enumerate(problem.spans):
        for done, row in enumerate(span):
            if interval and not after_block and done % interval == 0:
                checkpoints.append(states[sequence].copy())
            states[sequence] = updates.step(row, states[sequence])
            reads[row] = _times(states[sequence], updates.query[row])
            if interval and after_block and (done + 1) % interval == 0:
                checkpoints.append(states[sequence].copy())
    if interval:
        problem.write_rows("state_checkpoints", list(enumerate(checkpoints)))
    if "final_state" in node:
        rows = problem.state_rows(node["final_state"].dims[0])
        problem.write_rows("final_state", [(row, states[sequence]) for sequence, row in rows])
    output = problem.of_reads(reads)
    if "d" in node:
        output = output + problem.skip() * problem.value
    problem.values.write(node.get("o_pre"), output)
    if "z" in node:
        output = problem.used(output * given["z"] * _sigmoid(given["z"]))
    problem.values.write(node.get("o"), output)
    if "transition" in node:
        problem.values.write(node["transition"], problem.transitions())


def _backward(problem: _Problem) -> None:
    r, node, given, updates = problem.r, problem.node, problem.given, problem.updates
    states, d_states = problem.states("initial_state"), problem.states("d_final_state")
    if "composed_initial_state" in node:
        states[:1] = given["composed_initial_state"]
    if "following_state_grad" in node and r.sequences:
        following = given["following_state_grad"][::-1], given["following_transition"][::-1]
        d_states[-1] = problem.folded(d_states[-1], *following)
    d_output = problem.used(given["do"])
    if "z" in node:
        z, sigmoid = given["z"], _sigmoid(given["z"])
        dz = problem.used(d_output * given["o_pre"] * sigmoid * (1 + z * (1 - sigmoid)))
        problem.values.write(node.get("dz"), dz)
        d_output = problem.used(d_output * z * sigmoid)
    d_reads = problem.spread(d_output, r.updates - 1)
    d = _Updates(*(np.zeros_like(operand) for operand in vars(updates).values()))
    for sequence, span in enumerate(problem.spans):
        history = [states[sequence]]
        for row in span:
            history.append(updates.step(row, history[-1]))
        for row in reversed(span):
            d.query[row] = _times_transposed(history.pop(), d_reads[row])
            d_after = d_states[sequence] + _outer(d_reads[row], updates.query[row])
            d_states[sequence] = updates.step_back(row, history[-1], d_after, d)
    problem.values.write(node.get("d_initial_state"), d_states)
    if "transition" in node:
        transitions = problem.transitions()
        problem.values.write(node["transition"], transitions.swapaxes(2, 3) if r.erases else transitions)
    gradients = problem.input_gradients(d)
    if "d" in node:
        gradients["v"] = gradients["v"] + d_output * problem.skip()
        gradients["d"] = _summed_to((d_output * problem.value).sum(0), problem.skip().shape)
    for port, gradient in gradients.items():
        if tensor := node.outputs.get(GRADIENTS[port]):
            if port in ("q", "k", "v"):
                heads, size = tensor.dims[-2:]
                gradient = gradient.reshape(len(gradient), heads, r.heads // heads, size).sum(2)
            problem.values.write(tensor, gradient.reshape(tensor.dims))


@computes(*LINEAR_ATTENTION_OPS)
def _linear_attention(node: Node, values: Values) -> None:
    problem = _Problem(node, values)
    (_forward if problem.r.kind in (Pass.FORWARD, Pass.SUMMARY) else _backward)(problem)
