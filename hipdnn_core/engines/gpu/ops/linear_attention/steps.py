"""The steps that every pass of linear attention is put together from."""

from collections.abc import Callable, Iterable, Sequence
from copy import copy
from dataclasses import replace
from typing import Any, Self

from .....graph.layout import Shape
from .....graph.tensor import TensorAttributes
from .....graph.types import DataType
from .....ops.linear_attention import GUARD_MARGIN, GUARD_TOLERANCE, Recurrence
from ...codegen.accessors import Space
from ...configs import linear_attention as configs
from ...fusion.planner import Planner
from ...fusion.steps import C, Step
from ...ir.expressions import Epilogue, Expr, index_along, load, where
from ...ir.launch import Config, Fused, Launch, Record
from ...ir.scalars import cdiv, real, size
from ...ir.views import View, temporary
from ..reduce.step import Reduction
from ..sequences import entry, per_sequence, unaligned
from .gates import Gates

KERNELS = "linear_attention.kernels"
LARGEST_KEY_DIM = 256
_FACTORS = 7
"""As many as the kernels name."""

Arguments = dict[str, Any]


class Kernel(Step[C]):
    """One launch. `describe` gives its programs and arguments for a config, once the epilogues are complete."""

    def __init__(
        self, name: str, config: C, describe: Callable[[C], tuple[int, Arguments]], mma_type: DataType | None = None
    ) -> None:
        self._name, self._config, self._describe = name, config, describe
        self.mma_types = [mma_type] if mma_type else []

    def choices(self) -> Sequence[C]:
        return [self._config]

    def launches(self, config: C) -> Iterable[Launch]:
        programs, arguments = self._describe(config)
        yield Launch(
            self._name,
            programs,
            config,
            arguments,
            nonnegative_offsets=True,
        )


def by_rows(dims: Shape, has_columns: bool = True) -> Space:
    """(row, head, column). The rows of gdp may have two axes."""
    head = len(dims) - 1 - has_columns
    return Space(dims, range(head), [head], [head + 1] if has_columns else [], static=True)


def by_axes(dims: Shape) -> Space:
    return Space(dims, *([axis] for axis in range(len(dims))), uniform=2)


def new_epilogue(dims: Shape) -> tuple[Epilogue, Expr]:
    epilogue = Epilogue(dims)
    return epilogue, epilogue.result(DataType.FLOAT)


def offsets_reader(planner: Planner, cu_seqlens: TensorAttributes) -> Fused:
    return Space((2,), [0], uniform=1).reader(entry(planner, cu_seqlens))


def slot_count(rows: int, sequences: int, chunk: int) -> int:
    """Each sequence may end in a partial chunk, and so may the tokens before and after all sequences."""
    return rows // chunk + sequences + 2


def define_sum(
    planner: Planner, tensor: TensorAttributes | None, terms: Expr, dims: Shape, is_transposed: bool = False
) -> None:
    """A parameter's gradient, if it is wanted: the sum over the first axis, and over the last if it lacks that.

    With `is_transposed`, the terms have the parameter's two axes in the other order.
    """
    if tensor is None:
        return
    destination = planner.destination(tensor)
    view = destination.reshaped((1, *tensor.dims, 1)[: len(dims)])
    assert view is not None
    view = view.transposed((0, 2, 1)) if is_transposed else view
    step = Reduction(planner, dims, view.dims, terms)
    total = step.result("row", view.dims, step.reduce("sum", terms)[0])
    step.add()
    planner.store(total, view)
    planner.define(tensor, load(destination))


class States:
    """The fields of the kernels' record of this name. Writers are made only when the record is."""

    def __init__(self, dims: Shape, first: Expr | None, **fields: Any) -> None:
        self.epilogue, self.last = new_epilogue(dims)
        self.checkpoints: Epilogue | None = None
        self.fields = {"count": size(dims[0]), "first": first and by_axes(dims).reader(first), **fields}
        self.space = by_axes(dims)

    @property
    def epilogues(self) -> list[Epilogue]:
        return [self.epilogue, *filter(None, [self.checkpoints])]

    def record(self) -> Record:
        writers = {"last": self.space.writer(self.epilogue)}
        if self.checkpoints:
            writers["checkpoint"] = by_axes(self.checkpoints.dims).writer(self.checkpoints)
        return Record(f"{KERNELS}.common.States", self.fields | writers)


class Operands:
    """A node's inputs as the kernels read them. Everything is read before the first step is added."""

    def __init__(self, r: Recurrence, planner: Planner) -> None:
        node = r.node
        self.r, self.planner, self.target, self.dtype = r, planner, planner.target, node["k"].dtype
        if self.dtype == DataType.DOUBLE:
            raise node.unsupported(f"k is {node['k']} of DOUBLE, and the kernels compute in float32")
        if r.key_dim > LARGEST_KEY_DIM:
            raise node.unsupported(
                f"K is {r.key_dim}, and a state's row must fit in registers: at most {LARGEST_KEY_DIM}"
            )
        if r.tokens * r.updates >= 2**30:
            raise node.unsupported(f"it has {r.tokens * r.updates} updates, and the kernels count up to 2^30")
        self.given = {port: planner.read(tensor) for port, tensor in node.inputs.items() if port != "state_checkpoints"}
        self.gates = Gates(r, self.given)
        self.problem = configs.LinearAttentionProblem(
            r.tokens * r.updates,
            r.sequences,
            r.heads,
            r.key_dim,
            r.value_dim,
            self.dtype.bits // 8,
            r.has_channel_gates,
            r.checkpoint_interval,
            r.option("batch_invariant"),
        )
        offsets = planner.view(node["cu_seqlens"])
        ends = (replace(offsets, dims=(1,), offset=offsets.offset + at * offsets.strides[0]) for at in (0, r.sequences))
        self._bounds = [load(unaligned(end)).to(DataType.INT64) for end in ends]
        self.indices = per_sequence(entry(planner, node["state_indices"])) if "state_indices" in node else None
        self.fields: Arguments = {
            "rows": size(self.problem.rows),
            "sequences": size(r.sequences),
            "heads": size(r.heads),
            "scale": real(r.scale),
            "offsets": offsets_reader(planner, node["cu_seqlens"]),
            "log_decay": by_rows(node["g"].dims, r.has_channel_gates).reader(self.gates.log_decay),
            "beta": by_rows(self.gates.beta_dims, r.family == "gdn2").reader(self.gates.beta),
            "KEY_DIM": r.key_dim,
            "VALUE_DIM": r.value_dim,
            "PADDED_KEY_DIM": self.problem.padded_key_dim,
            "UPDATES": r.updates,
            "CHANNEL_GATES": r.has_channel_gates,
            "CHANNEL_BETA": r.family == "gdn2",
            "ERASES": r.erases,
            "TYPE": self.dtype,
            "EPSILON": r.l2norm_epsilon,
        }
        for port in ("q", "k", "v"):
            if port in node:
                self.fields[port] = by_rows(node[port].dims).reader(self.given[port])
                self.fields[f"{port.upper()}_GROUP"] = r.heads // node[port].dims[-2]
        if "w" in node:
            self.fields["w"] = by_rows(node["w"].dims).reader(self.given["w"].to(DataType.FLOAT))

    @property
    def record(self) -> Record:
        return Record(f"{KERNELS}.common.Inputs", dict(self.fields))

    def wide(self, port: str) -> Expr:
        return self.given[port].to(DataType.FLOAT)

    def if_used(self, value: Expr, dims: Shape) -> Expr:
        """Zero for the tokens that are in no sequence, whatever their inputs hold."""
        row, rows_per_token = index_along(0, dims), 1 if dims[0] == self.r.tokens else self.r.updates
        first, end = (bound * rows_per_token for bound in self._bounds)
        return where((row >= first) & (row < end), value, 0.0)

    def without_writes(self) -> Self:
        """The same decays and erases on a state of K value channels, to which nothing is written."""
        twin = copy(self)
        twin.problem = self.problem._replace(value_dim=self.r.key_dim)
        twin.fields = self.fields | {"VALUE_DIM": self.r.key_dim, "v": None, "w": None}
        return twin

    def state_programs(self, config: configs.RowsConfig, sequences: int | None = None) -> int:
        count = self.r.sequences if sequences is None else sequences
        return count * self.r.heads * cdiv(self.problem.value_dim, config.m)

    def guard_beta(self) -> None:
        """From here on, the kernels read the guarded beta."""
        dims, record = self.gates.beta_dims, self.record
        epilogue, result = new_epilogue(dims)

        def describe(config: configs.RowsConfig) -> tuple[int, Arguments]:
            return cdiv(dims[0], config.m) * self.r.heads, {
                "x": record,
                "out": by_rows(dims).writer(epilogue),
                "MARGIN": GUARD_MARGIN,
                "TOLERANCE": GUARD_TOLERANCE * float(self.dtype.limits.eps),
                "BM": config.m,
            }

        config = configs.rows_config(self.problem.padded_key_dim, self.target)
        self.planner.add(Kernel(f"{KERNELS}.recurrent.guard_beta", config, describe), epilogue)
        self.planner.store(result, guarded := temporary(dims, self.dtype))
        self.fields["beta"] = by_rows(dims).reader(load(guarded).to(DataType.FLOAT))

    def compose(self, first: Expr | None, count: int, sequence: int, summaries: str, transitions: str) -> Expr:
        """One of `count` states, taken through the summaries in these ports. The result is in memory."""
        node, dims = self.r.node, (1, *self.r.state_dims)
        states, record = States((count, *self.r.state_dims), first), self.record
        epilogue, result = new_epilogue(dims)

        def describe(config: configs.RowsConfig) -> tuple[int, Arguments]:
            return self.state_programs(config, 1), {
                "x": record,
                "states": states.record(),
                "summary": by_axes(node[summaries].dims).reader(self.wide(summaries)),
                "transition": by_axes(node[transitions].dims).reader(self.wide(transitions)),
                "out": by_axes(dims).writer(epilogue),
                "sequence": size(sequence),
                "ranks": size(node[summaries].dims[0]),
                "BACKWARD": "do" in node,
                "BV": config.m,
            }

        self.planner.add(
            Kernel(f"{KERNELS}.recurrent.compose", configs.decode_config(self.problem, self.target), describe), epilogue
        )
        self.planner.store(result, composed := temporary(dims, DataType.FLOAT))
        return load(composed)

    def starting_from(self, composed: Expr, sequence: int) -> Arguments:
        """The fields of `States` that make one sequence start from a composed state."""
        return {"composed": by_axes((1, *self.r.state_dims)).reader(composed), "composed_sequence": size(sequence)}


class Chunks:
    """Adds the step that prepares every chunk; the scans then follow."""

    def __init__(self, x: Operands) -> None:
        r, problem = x.r, x.problem
        self.size = chunk = configs.chunk_size(problem, x.target)
        self.count = slot_count(problem.rows, r.sequences, chunk) * r.heads
        self._dtype = x.dtype
        views = {
            "factors": temporary((self.count, _FACTORS, chunk), DataType.FLOAT),
            "decay": temporary((self.count, problem.padded_key_dim if r.has_channel_gates else 1), DataType.FLOAT),
        }
        squares = ["inverse"] * r.erases + ["scores"] * ("q" in r.node)
        views |= {name: self.tiles(chunk, chunk) for name in squares}
        if r.has_channel_gates:
            names = ["decayed_k", "decayed_b"] + ["decayed_q"] * ("q" in r.node)
            views |= {name: self.tiles(chunk, problem.padded_key_dim) for name in names}
            views["spans"] = self._spans(x)
        self.record, inputs = Record(f"{KERNELS}.common.Chunks", {**views, "SIZE": chunk}), x.record

        # fp16 keeps three bits more than bfloat16, and T's entries that matter are near 1. But a transition is made of
        # those that have decayed, which need bfloat16's range.
        inverse_type = x.dtype if x.dtype.bits > 16 or "transition" in r.node else DataType.HALF

        def describe(config: configs.PrepareConfig) -> tuple[int, Arguments]:
            depth = min(config.k, problem.padded_key_dim)
            return self.count, {"x": inputs, "chunks": self.record, "BK": depth, "INVERSE_TYPE": inverse_type}

        step = Kernel(f"{KERNELS}.prepare.prepare", configs.prepare_config(problem, x.target), describe, x.dtype)
        x.planner.add(step, writes=list(views.values()))

    def _spans(self, x: Operands) -> View:
        """From the chunk's start, to its end, and one for each level of halving it."""
        count = 2 + self.size.bit_length() - 1
        spans = temporary((count, self.size, self.size), DataType.FLOAT if x.dtype.bits > 16 else DataType.HALF)
        step = Kernel(f"{KERNELS}.prepare.fill_spans", Config(), lambda _: (count, {"spans": spans, "SIZE": self.size}))
        x.planner.add(step, writes=[spans])
        return spans

    def tiles(self, height: int, width: int) -> View:
        """One for each chunk and head."""
        return temporary((self.count, height, width), self._dtype)

    def scan(
        self,
        x: Operands,
        states: States,
        o: Epilogue | None = None,
        do: Fused | None = None,
        kept: tuple[View, View] | None = None,
    ) -> None:
        """With `do` it runs backward. `kept` are for the states and the updates, or for their gradients."""
        inputs = x.record

        def describe(config: configs.RowsConfig) -> tuple[int, Arguments]:
            arguments: Arguments = {"x": inputs, "chunks": self.record, "states": states.record()}
            arguments |= dict(zip(("kept_states", "kept_updates"), kept or ()))
            ends = {"do": do} if do else {"o": o and by_rows(o.dims).writer(o)}
            return x.state_programs(config), {
                **arguments,
                **ends,
                "BV": config.m,
                "STAGES": config.stages,
            }

        name = "scan.scan_backward" if do else "scan.scan_forward"
        step = Kernel(f"{KERNELS}.{name}", configs.scan_config(x.problem, x.target), describe, x.dtype)
        x.planner.add(step, *states.epilogues, *filter(None, [o]), writes=kept or ())
