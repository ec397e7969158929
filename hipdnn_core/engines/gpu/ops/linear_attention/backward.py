"""The backward pass of linear attention, and its summary.

It recomputes the state at each chunk, scans the state's gradient back, and then has all chunks' gradients at once.
"""

from dataclasses import replace
from functools import reduce
from operator import add

from .....graph.layout import Shape
from .....graph.node import Node
from .....graph.types import DataType
from .....ops.linear_attention import GRADIENTS, LINEAR_ATTENTION_OPS, Pass, describe
from ...configs import linear_attention as configs
from ...fusion.planner import Planner, lowers
from ...ir.expressions import Epilogue, Expr, apply, load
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
        (chunks.tiles(r.value_dim, x.problem.padded_key_dim), chunks.tiles(chunks.size, r.value_dim)) for _ in range(2)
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
    """Adds the steps that have the gradients of the recurrence's operands, at every head of the output."""

    def __init__(self, x: Operands, chunks: Chunks, kept: Record, do: Fused) -> None:
        r, node = x.r, x.r.node
        self._x, self._node, self._planner = x, node, x.planner
        self._results: dict[str, tuple[Epilogue, Expr]] = {}
        config, beta_dims = configs.gradients_config(x.problem, x.target), x.gates.beta_dims
        blocks = cdiv(r.key_dim, config.k)
        dq, dk, dv = ((*node[port].dims[:-2], r.heads, node[port].dims[-1]) for port in "qkv")
        of_keys = {"dq": dq, "dk": dk, "d_log_decay": (*node["g"].dims, blocks)[:3]}
        if r.erases:
            of_keys["d_beta"] = beta_dims if "w" in node else (*beta_dims, blocks)
        of_values = {"dv": dv, "d_strength": dv if "w" in node else (*beta_dims, 1)}

        def describe_values(config: configs.ColumnsConfig) -> tuple[int, Arguments]:
            arguments = {"x": x.record, "d_updates": kept.fields["d_updates"], "SIZE": chunks.size, "BV": config.n}
            return chunks.count, arguments | self._writers(of_values)

        def describe_keys(config: configs.GradientsConfig) -> tuple[int, Arguments]:
            out = Record(f"{KERNELS}.gradients.Gradients", self._writers(of_keys))
            arguments = {"x": x.record, "chunks": chunks.record, "kept": kept, "out": out, "do": do}
            return chunks.count * blocks, arguments | {"BK": config.k, "BV": config.n}

        columns = configs.columns_config(x.problem, x.target)
        self._add(Kernel(f"{KERNELS}.gradients.write_gradients", columns, describe_values), of_values)
        self._add(Kernel(f"{KERNELS}.gradients.chunk_gradients", config, describe_keys, x.dtype), of_keys)

    def _add(self, step: Kernel, results: dict[str, Shape]) -> None:
        self._results |= {name: new_epilogue(dims) for name, dims in results.items()}
        self._planner.add(step, *(self._results[name][0] for name in results))

    def _writers(self, results: dict[str, Shape]) -> Arguments:
        return {name: by_rows(dims).writer(self._results[name][0]) for name, dims in results.items()}

    def define(self, do: Expr) -> None:
        x, node, planner = self._x, self._node, self._planner
        dv = self._results["dv"][1]
        if "d" in node:
            dv = x.if_used(dv + do * skip_weight(x), node["v"].dims)
        for port, gradient in {"q": self._results["dq"][1], "k": self._results["dk"][1], "v": dv}.items():
            planner.define(node[GRADIENTS[port]], self._at_own_heads(port, gradient))
        if "w" in node:
            planner.define(node["dw"], self._results["d_strength"][1])
        self._define_gates()
        if "d" in node:
            self._define_sum("dd", do * x.wide("v"), node["v"].dims)

    def _define_gates(self) -> None:
        x, node, planner = self._x, self._node, self._planner
        gates, dims = x.gates, node["g"].dims
        if "w" in node:
            d_beta = self._results["d_beta"][1]
        else:
            d_beta = reduce(
                add, [self._summed_blocks(name) for name in ("d_strength", "d_beta") if name in self._results]
            )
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

    def _stored(self, result: Expr, dtype: DataType) -> View:
        assert result.epilogue is not None
        view = temporary(result.epilogue.dims, dtype)
        self._planner.store(result, view)
        return view

    def _summed_blocks(self, name: str) -> Expr:
        """A scalar's gradient, from the share of each block of key channels."""
        shares = self._stored(self._results[name][1], DataType.FLOAT)
        first = replace(shares, dims=shares.dims[:-1], strides=shares.strides[:-1])
        return reduce(add, (load(replace(first, offset=block)) for block in range(shares.dims[-1])))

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
