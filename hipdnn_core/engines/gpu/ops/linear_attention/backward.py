"""The backward pass of linear attention, and its summary.

It recomputes the state at each chunk, scans the state's gradient back, and then has all chunks' gradients at once.
"""

from functools import reduce
from operator import add

from .....graph.layout import Shape, packed_strides
from .....graph.node import Node
from .....graph.types import DataType
from .....ops.linear_attention import GRADIENTS, LINEAR_ATTENTION_OPS, Pass, describe
from ...configs import linear_attention as configs
from ...fusion.planner import Planner, lowers
from ...ir.expressions import Expr, apply, load
from ...ir.launch import Fused, Record
from ...ir.primitives import Op
from ...ir.scalars import cdiv, power_of_two, size
from ...ir.views import View, temporary
from .forward import define_transition, skip_weight
from .steps import KERNELS, Arguments, Chunks, Kernel, Operands, States, by_rows, define_sum, new_epilogue


@lowers(*(op for op, (_, kind) in LINEAR_ATTENTION_OPS.items() if kind in (Pass.BACKWARD, Pass.SUMMARY_BACKWARD)))
def _backward(node: Node, planner: Planner) -> None:
    r = describe(node)
    x = Operands(r, planner)
    if r.option("beta_guard"):
        x.guard_beta()
    dims, last = (r.sequences, *r.state_dims), r.sequences - 1
    d_final = x.wide("d_final_state") if "d_final_state" in node else None
    d_states = States(dims, d_final)
    if "following_state_grad" in node and r.sequences:
        composed = x.compose(d_final, r.sequences, last, "following_state_grad", "following_transition")
        d_states.fields |= x.starting_from(composed, last)
    do = _through_output_gate(x)
    read_do, chunks = by_rows(node["do"].dims).reader(do), Chunks(x)
    if r.kind is Pass.SUMMARY_BACKWARD:
        chunks.scan(x, d_states, do=read_do)
        planner.define(node["d_initial_state"], d_states.last)
        define_transition(x, chunks)
        return
    states = States(dims, x.wide("initial_state") if "initial_state" in node else None)
    if "composed_initial_state" in node:
        states.fields |= x.starting_from(x.wide("composed_initial_state"), 0)
    forward, backward = (
        (chunks.tiles(r.value_dim, x.problem.padded_key_dim), chunks.tiles(r.value_dim, chunks.size)) for _ in range(2)
    )
    chunks.scan(x, states, kept=forward)
    chunks.scan(x, d_states, do=read_do, kept=backward)
    planner.define(node.get("d_initial_state"), d_states.last)
    kept = dict(zip(("states", "updates", "d_states", "d_updates"), (*forward, *backward)))
    _Gradients(x, chunks, Record(f"{KERNELS}.gradients.Kept", kept), read_do).define(do.to(DataType.FLOAT))


def _through_output_gate(x: Operands) -> Expr:
    """The gradient of the output before mamba2's gate, in the operands' type and in memory."""
    node, dims = x.r.node, x.r.node["do"].dims
    if "z" not in node:
        return x.given["do"].to(x.dtype)
    do, z = x.wide("do"), x.wide("z")
    x.planner.define(node.get("dz"), x.if_used(do * x.wide("o_pre") * apply(Op.SWISH_SLOPE, z), dims))
    x.planner.store(apply(Op.TIMES_SIGMOID, do * z, z), gated := temporary(dims, x.dtype))
    return load(gated)


class _Gradients:
    """Adds the step that has the gradients of the recurrence's operands, at every head of the output."""

    def __init__(self, x: Operands, chunks: Chunks, kept: Record, do: Fused) -> None:
        r, node = x.r, x.r.node
        self._x, self._node, self._planner = x, node, x.planner
        config = configs.gradients_config(x.problem, x.target)
        self._blocks = cdiv(r.key_dim, config.k)
        dims = {f"d{port}": (*node[port].dims[:-2], r.heads, node[port].dims[-1]) for port in "qkvw" if port in node}
        dims["d_log_decay"] = node["g"].dims if r.has_channel_gates else (*node["g"].dims, self._blocks)
        dims["d_beta"] = x.gates.beta_dims if r.family == "gdn2" else (*x.gates.beta_dims, self._blocks)
        self._results = {name: new_epilogue(its_dims) for name, its_dims in dims.items()}

        def describe(config: configs.GradientsConfig) -> tuple[int, Arguments]:
            writers = {name: by_rows(dims[name]).writer(epilogue) for name, (epilogue, _) in self._results.items()}
            return chunks.count * self._blocks, {
                "x": x.record,
                "chunks": chunks.record,
                "kept": kept,
                "out": Record(f"{KERNELS}.gradients.Gradients", writers),
                "do": do,
                "BK": config.k,
                "BV": config.n,
            }

        step = Kernel(f"{KERNELS}.gradients.chunk_gradients", config, describe, x.dtype)
        x.planner.add(step, *(epilogue for epilogue, _ in self._results.values()))

    def define(self, do: Expr) -> None:
        x, node, planner = self._x, self._node, self._planner
        dv = self._results["dv"][1]
        if "d" in node:
            dv = x.if_used(dv + do * skip_weight(x), node["v"].dims)
        for port, gradient in {"q": self._results["dq"][1], "k": self._results["dk"][1], "v": dv}.items():
            planner.define(node[GRADIENTS[port]], self._at_own_heads(port, gradient))
        if "w" in node:
            planner.define(node["dw"], self._results["dw"][1])
        self._define_gates()
        if "d" in node:
            self._define_sum("dd", do * x.wide("v"), node["v"].dims)

    def _define_gates(self) -> None:
        x, node, planner = self._x, self._node, self._planner
        gates, dims = x.gates, node["g"].dims
        d_beta = self._results["d_beta"][1] if x.r.family == "gdn2" else self._summed_blocks("d_beta")
        d_log_decay = self._results["d_log_decay"][1] if x.r.has_channel_gates else self._summed_blocks("d_log_decay")
        if "dbeta" in node:
            planner.define(node["dbeta"], x.if_used(gates.dbeta(d_beta), gates.beta_dims))
        planner.define(node["dg"], x.if_used(gates.dg(d_log_decay, d_beta), dims))
        amplitude = "d_a_log" if x.r.erases else "da"
        if d_log_decay.epilogue and (amplitude in node or "d_dt_bias" in node):
            d_log_decay = load(self._stored(d_log_decay, DataType.FLOAT))
        if amplitude in node:
            self._define_sum(amplitude, gates.d_amplitude(d_log_decay), dims)
        if "d_dt_bias" in node:
            self._define_sum("d_dt_bias", gates.dg(d_log_decay, d_beta), dims)

    def _stored(self, result: Expr, dtype: DataType, order: Shape | None = None) -> View:
        assert result.epilogue is not None
        view = temporary(result.epilogue.dims, dtype, packed_strides(result.epilogue.dims, order))
        self._planner.store(result, view)
        return view

    def _summed_blocks(self, name: str) -> Expr:
        """A scalar's gradient, from the share of each block of key channels."""
        epilogue, result = self._results[name]
        rank = len(epilogue.dims)
        shares = self._stored(result, DataType.FLOAT, (rank - 1, *range(rank - 1)))
        views = (
            View(shares.dims[:-1], shares.strides[:-1], block * shares.strides[-1], shares.buffer, shares.dtype, 32)
            for block in range(self._blocks)
        )
        return reduce(add, map(load, views))

    def _at_own_heads(self, port: str, gradient: Expr) -> Expr:
        """Summed over a group of heads, and taken through the L2 norm."""
        x, dims = self._x, self._node[port].dims
        epsilon = None if port == "v" else x.r.l2norm_epsilon
        heads, width = dims[-2:]
        if heads == x.r.heads and epsilon is None:
            return gradient
        stored = self._stored(gradient, x.dtype)
        epilogue, result = new_epilogue(dims)
        space = by_rows(dims)
        rows = space.sizes[0]

        def describe(config: configs.RowsConfig) -> tuple[int, Arguments]:
            return cdiv(rows, config.m) * heads, {
                "gradient": by_rows(stored.dims).reader(load(stored).to(DataType.FLOAT)),
                "source": space.reader(x.if_used(x.wide(port), dims)) if epsilon else None,
                "out": space.writer(epilogue),
                "rows": size(rows),
                "heads": size(heads),
                "GROUP": x.r.heads // heads,
                "WIDTH": width,
                "EPSILON": epsilon,
                "BM": config.m,
                "BN": power_of_two(width),
            }

        config = configs.rows_config(power_of_two(width), x.target)
        self._planner.add(Kernel(f"{KERNELS}.gradients.sum_heads", config, describe), epilogue)
        return result

    def _define_sum(self, port: str, terms: Expr, dims: Shape) -> None:
        define_sum(self._planner, self._node.get(port), self._x.if_used(terms, dims), dims)
