"""Each family's gates as the recurrence's ln(alpha) and beta, and the way back for their gradients.

They are expressions, so the kernels compute them as they load and never see a family's options.
"""

import math
from collections.abc import Mapping

from .....graph.layout import Shape
from .....graph.types import DataType
from .....ops.linear_attention import GATE_LOWER_BOUND, SMALLEST_LINEAR_GATE, GateDomain, Recurrence
from ...ir.expressions import Expr, apply, constant, number, where
from ...ir.primitives import Op


def reshaped(value: Expr, dims: Shape, new_dims: Shape) -> Expr:
    """Only axes of size 1 may come or go, which strides can always say."""
    result = value.reindexed(dims, lambda leaf: leaf.reshaped(new_dims))
    assert result is not None
    return result


class Gates:
    """`given` has the node's inputs by port. `log_decay` has g's dims, and `beta` has `beta_dims`."""

    def __init__(self, r: Recurrence, given: Mapping[str, Expr]) -> None:
        self._r = r
        self._wide = {port: value.to(DataType.FLOAT) for port, value in given.items()}
        self._logits = self._wide["g"] + self._wide["dt_bias"] if "dt_bias" in given else self._wide["g"]
        self.beta_dims = r.node["beta" if r.erases else "g"].dims
        self._slopes: dict[str, Expr] = {}
        """Of ln(alpha) by g and by the family's amplitude, and of beta by its input."""
        if r.erases:
            self.log_decay, self.beta = self._log_decay(), self._beta()
        else:
            self.beta = self._step_size()
            self.log_decay = self._wide["a"] * self.beta

    def dg(self, d_log_decay: Expr, d_beta: Expr) -> Expr:
        """dt_bias gets the sum of this."""
        gradient = d_log_decay if self._r.erases else d_log_decay * self._wide["a"] + d_beta
        return gradient * self._slopes["g"] if "g" in self._slopes else gradient

    def d_amplitude(self, d_log_decay: Expr) -> Expr:
        """a_log, or mamba2's a, gets the sum of this."""
        return d_log_decay * self._slopes["amplitude"]

    def dbeta(self, d_beta: Expr) -> Expr:
        return d_beta * self._slopes["beta"] if "beta" in self._slopes else d_beta

    def _log_decay(self) -> Expr:
        r, logits = self._r, self._logits
        if r.option("gate_domain") is GateDomain.LINEAR:
            alpha = apply(Op.MAX_NAN, logits, SMALLEST_LINEAR_GATE)
            self._slopes["g"] = 1 / alpha
            return apply(Op.LOG, alpha)
        if not r.option("safe_gate"):
            return logits
        amplitude = apply(Op.EXP, self._wide["a_log"]) if "a_log" in self._wide else constant(1)
        if not r.has_channel_gates:
            log_decay = -amplitude * apply(Op.SOFTPLUS, logits)
            self._slopes |= {"g": -amplitude * apply(Op.SIGMOID, logits), "amplitude": log_decay}
            return log_decay
        amplitude = reshaped(amplitude, (r.heads,), (r.heads, 1))
        bound, scaled = number(r.option("gate_lower_bound", GATE_LOWER_BOUND)), amplitude * logits
        slope = bound * apply(Op.SIGMOID_SLOPE, scaled)
        self._slopes |= {"g": slope * amplitude, "amplitude": slope * scaled}
        return bound * apply(Op.SIGMOID, scaled)

    def _beta(self) -> Expr:
        beta = self._wide["beta"]
        if not self._r.option("use_beta_sigmoid"):
            return beta
        largest = 2.0 if self._r.option("allow_neg_eigval") else 1.0
        self._slopes["beta"] = largest * apply(Op.SIGMOID_SLOPE, beta)
        return largest * apply(Op.SIGMOID, beta)

    def _step_size(self) -> Expr:
        free, slope = self._logits, constant(1)
        if self._r.option("dt_softplus"):
            free, slope = apply(Op.SOFTPLUS, free), apply(Op.SIGMOID, free)
        dt = apply(Op.MAX_NAN, free, number(self._r.option("dt_min")))
        if self._r.option("dt_max") != math.inf:
            dt = apply(Op.MIN_NAN, dt, number(self._r.option("dt_max")))
        self._slopes |= {"g": where(dt.equals(free), slope, 0.0), "amplitude": dt}
        return dt
