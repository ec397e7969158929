"""The forward pass of linear attention, and its summary."""

from .....graph.node import Node
from .....graph.types import DataType
from .....ops.linear_attention import LINEAR_ATTENTION_OPS, Pass, describe
from ...codegen.accessors import Space
from ...configs import linear_attention as configs
from ...fusion.planner import Planner, lowers
from ...ir.expressions import Epilogue, Expr, apply, constant, index_along
from ...ir.primitives import Op
from ...ir.scalars import size
from .gates import reshaped
from .steps import KERNELS, Arguments, Chunks, Kernel, Operands, States, by_axes, by_rows, new_epilogue


@lowers(*(op for op, (_, kind) in LINEAR_ATTENTION_OPS.items() if kind in (Pass.FORWARD, Pass.SUMMARY)))
def _forward(node: Node, planner: Planner) -> None:
    r = describe(node)
    x = Operands(r, planner)
    if r.option("beta_guard"):
        x.guard_beta()
    initial = x.wide("initial_state") if "initial_state" in node else None
    count = node["initial_state"].dims[0] if initial else r.sequences
    states = States((count, *r.state_dims), initial, indices=x.indices)
    if "preceding_state_update" in node:
        composed = x.compose(initial if count else None, count, 0, "preceding_state_update", "preceding_transition")
        states.fields |= x.starting_from(composed, 0)
        planner.define(node.get("composed_initial_state"), composed)
    if r.checkpoint_interval:
        states.checkpoints, checkpoint = new_epilogue(node["state_checkpoints"].dims)
        states.fields |= {
            "checkpoint_count": size(node["state_checkpoints"].dims[0]),
            "INTERVAL": r.checkpoint_interval,
            "AFTER_BLOCK": r.option("checkpoint_after_block"),
        }
    if r.kind is Pass.SUMMARY:
        chunks = Chunks(x)
        chunks.scan(x, states)
        define_transition(x, chunks)
    else:
        epilogue, o = new_epilogue(node["o"].dims)
        if configs.prefers_decoding(x.problem):
            _decode(x, states, epilogue)
        else:
            Chunks(x).scan(x, states, epilogue)
        _define_output(x, o if r.sequences else constant(0))
    planner.define(node.get("final_state"), states.last)
    if r.checkpoint_interval:
        planner.define(node["state_checkpoints"], checkpoint)


def _decode(x: Operands, states: States, o: Epilogue) -> None:
    def describe(config: configs.RowsConfig) -> tuple[int, Arguments]:
        arguments = {"x": x.record, "states": states.record(), "o": by_rows(o.dims).writer(o), "BV": config.m}
        return x.state_programs(config), arguments

    step = Kernel(f"{KERNELS}.recurrent.decode", configs.decode_config(x.problem, x.target), describe)
    x.planner.add(step, *states.epilogues, o)


def _define_output(x: Operands, o: Expr) -> None:
    """With mamba2's skip connection and gate."""
    node = x.r.node
    dims = node["o"].dims
    if "d" in node:
        o = x.if_used(o + skip_weight(x) * x.wide("v"), dims)
    x.planner.define(node.get("o_pre"), o)
    if "z" in node:
        o = x.if_used(apply(Op.TIMES_SIGMOID, o * x.wide("z"), x.wide("z")), dims)
    x.planner.define(node["o"], o)


def skip_weight(x: Operands) -> Expr:
    dims = x.r.node["d"].dims
    return x.wide("d") if len(dims) == 2 else reshaped(x.wide("d"), dims, (*dims, 1))


def define_transition(x: Operands, chunks: Chunks) -> None:
    """It is the final state that the identity comes to if nothing is written; a backward summary's is transposed."""
    node, planner = x.r.node, x.planner
    if "transition" not in node:
        return
    dims = node["transition"].dims
    if x.r.erases:
        states = States(dims, index_along(2, dims).equals(index_along(3, dims)).to(DataType.FLOAT))
        if x.r.kind is Pass.SUMMARY_BACKWARD:
            states.space = Space(dims, [0], [1], [3], [2], uniform=2)
        chunks.scan(x.without_writes(), states)
        planner.define(node["transition"], states.last)
        return
    epilogue, total = new_epilogue(dims)

    def describe(config: configs.RowsConfig) -> tuple[int, Arguments]:
        return x.r.sequences * x.r.heads, {"x": x.record, "out": by_axes(dims).writer(epilogue), "BM": config.m}

    planner.add(Kernel(f"{KERNELS}.recurrent.total_decay", configs.rows_config(1, x.target), describe), epilogue)
    planner.define(node["transition"], total)
