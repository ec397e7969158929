"""Linear attention: each family's four passes, with the options spread over them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from ...graph.tensor import TensorAttributes
from ...graph.types import DataType
from ...ops import OPS
from ...ops.linear_attention import GRADIENTS, LINEAR_ATTENTION_OPS, GateDomain, wanted_outputs
from .table import Builder, case

_RANKS = 2
"""How many other ranks' summaries are folded in."""


@dataclass(frozen=True)
class Problem:
    """Optional inputs and options that an op lacks are left out, so one problem serves a family's four ops."""

    lengths: Sequence[int] = (37, 0, 1)
    heads: tuple[int, int, int] = (2, 2, 2)
    """Of q, k and v."""
    key_dim: int = 16
    value_dim: int = 16
    inputs: str = "initial_state d_final_state"
    options: Mapping[str, Any] = field(default_factory=dict)
    log_decay: float | None = None
    """The same for every token. By default it is drawn, and mild."""
    padding: tuple[int, int] = (0, 0)
    """Tokens before and after all sequences."""

    def with_options(self, **options: Any) -> "Problem":
        return replace(self, options={**self.options, **options})


def draw_inputs(op: str, problem: Problem, random: np.random.Generator) -> dict[str, np.ndarray]:
    """Values for the op's inputs, by port, with which the recurrence is stable."""
    family, _ = LINEAR_ATTENTION_OPS[OPS[op]]
    options, normal = problem.options, random.standard_normal
    sequences, tokens = len(problem.lengths), sum(problem.lengths) + sum(problem.padding)
    rows, heads = tokens * options.get("num_householder", 1), max(problem.heads)
    key_dim, value_dim = problem.key_dim, problem.value_dim
    gate = (heads, key_dim) if family in ("kda", "gdn2") else (heads,)
    state, like_o = (heads, value_dim, key_dim), (tokens, heads, value_dim)

    key_scale = 1 if options.get("use_qk_l2norm") else 0.8 / np.sqrt(key_dim)
    g = -random.exponential(0.1, (tokens, *gate))
    if problem.log_decay is not None:
        g = np.full_like(g, problem.log_decay)
    if options.get("gate_domain") is GateDomain.LINEAR:
        g = np.exp(g)
    if options.get("safe_gate") or (family == "mamba2" and options.get("dt_softplus", True)):
        g = normal(g.shape) - 2
    elif family == "mamba2":
        g = -g
    beta = normal((rows, *gate) if family == "gdn2" else (rows, heads))
    transitions = normal((_RANKS, heads) if family == "mamba2" else (_RANKS, heads, key_dim, key_dim)) / key_dim**0.5
    values = {
        "q": normal((tokens, problem.heads[0], key_dim)),
        "k": normal((rows, problem.heads[1], key_dim)) * key_scale,
        "v": normal((rows, problem.heads[2], value_dim)),
        "g": g,
        "beta": beta if options.get("use_beta_sigmoid") else 1 / (1 + np.exp(-beta)),
        "w": random.uniform(0, 1, like_o),
        "a": -random.uniform(0.5, 2, heads),
        "cu_seqlens": np.cumsum([problem.padding[0], *problem.lengths]),
        "a_log": normal(heads) / 2,
        "dt_bias": normal(gate) / 2,
        "d": normal((heads, value_dim) if options.get("d_per_channel") else heads),
        "state_indices": random.permutation(sequences),
        "composed_initial_state": normal((1, *state)),
        **{port: normal(like_o) for port in ("do", "z", "o_pre")},
        **{port: normal((sequences, *state)) for port in ("initial_state", "d_final_state")},
        **{port: normal((_RANKS, *state)) for port in ("preceding_state_update", "following_state_grad")},
        **dict.fromkeys(("preceding_transition", "following_transition"), transitions),
    }
    given = problem.inputs.split()
    return {name: values[name] for name, port in OPS[op].inputs.items() if not port.optional or name in given}


def declare_node(
    c: Builder, op: str, values: Mapping[str, np.ndarray], options: Mapping[str, Any]
) -> dict[str, TensorAttributes]:
    """Add the node, with all the outputs that it can have. Returns its tensors by port."""
    wide = DataType.DOUBLE if c.dtype == DataType.DOUBLE else DataType.FLOAT
    types = dict.fromkeys(("q", "k", "v", "w", "z", "do", "o_pre", "o", "state_checkpoints", "beta"), c.dtype)
    types |= {"cu_seqlens": DataType.INT32, "state_indices": DataType.INT64}
    types |= {GRADIENTS[port]: dtype for port, dtype in types.items() if port in GRADIENTS}
    tensors = {port: c.input(value.shape, types.get(port, wide), value) for port, value in values.items()}
    wanted = {"output_final_state": True, "output_transition": True, "output_pre_gate": "z" in values, **options}
    arguments = {**tensors, **{name: value for name, value in wanted.items() if name in OPS[op].attrs}}
    if op.endswith("_bwd"):
        arguments = {name: value for name, value in arguments.items() if not name.startswith("checkpoint")}
    outputs = c.graph.node(op, outputs=wanted_outputs(OPS[op], arguments), **arguments)
    OPS[op].infer(c.graph.model.nodes[-1])
    for port, tensor in outputs.items():
        dims = tensor.dims
        if port == "state_checkpoints":  # just the rows that are written
            blocks = np.diff(values["cu_seqlens"]) * options.get("num_householder", 1)
            blocks = blocks / options["checkpoint_every_n_tokens"]
            dims = int((np.floor if options.get("checkpoint_after_block") else np.ceil)(blocks).sum()), *dims[1:]
        c.output(tensor, dims, types.get(port, wide), precision=c.dtype)
    return tensors | outputs


_NORM = {"use_qk_l2norm": True}
_LOGITS = {"safe_gate": True, "use_beta_sigmoid": True, "allow_neg_eigval": True, **_NORM}
_STATES_AND_GATE = "initial_state d_final_state a_log dt_bias"
_FOLDED = "preceding_state_update preceding_transition following_state_grad following_transition composed_initial_state"

FAMILY_PROBLEMS = {
    "gdn": Problem((70, 0, 3), (1, 1, 2), 24, 40, _STATES_AND_GATE, _LOGITS),
    "kda": Problem((70, 0, 3), (2, 1, 1), 32, 16, _STATES_AND_GATE, _LOGITS),
    "gdn2": Problem(options=_NORM),
    "gdp": Problem(options={"num_householder": 3, **_NORM}),
    "mamba2": Problem((70, 0, 3), (1, 1, 2), 32, 16, "initial_state d_final_state dt_bias d z o_pre"),
}
"""Each is a row for the four ops of its family."""
_POOL = Problem((1, 1, 0, 2), inputs="initial_state state_indices", options=_NORM)
OTHER_PROBLEMS = {
    "gdn/decode_in_pool": _POOL,
    "kda/decode_in_pool": _POOL,
    "gdn/checkpoints": Problem((70, 64), options={"checkpoint_every_n_tokens": 64, "gate_domain": GateDomain.LINEAR}),
    "gdn/context_parallel": Problem(inputs=_FOLDED),
    "gdn_bwd/context_parallel": Problem(inputs=_FOLDED),
}
PROBLEMS = {
    **{f"{op.name}/packed": FAMILY_PROBLEMS[family] for op, (family, _) in LINEAR_ATTENTION_OPS.items()},
    **OTHER_PROBLEMS,
}


def _row(op: str, problem: Problem, c: Builder) -> None:
    declare_node(c, op, draw_inputs(op, problem, c.random), problem.options)


for _name, _problem in PROBLEMS.items():
    _op, _option = _name.split("/")
    _types = (DataType.BFLOAT16, DataType.HALF, DataType.FLOAT) if "summary" not in _op else (DataType.BFLOAT16,)
    case(_op, _types, option=_option)(partial(_row, _op, _problem))
