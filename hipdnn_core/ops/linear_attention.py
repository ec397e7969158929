"""Linear attention: five families of gates around one recurrence, each with a backward pass and two summaries.

For each sequence and head the state S is V x K. An update decays it, then erases and writes along its key:

    D = S diag(alpha)        S = D + (write * v - D (erase * k)) k^T        o = scale S q

gdn, kda and gdp erase and write with one beta; gdn2 erases with beta and writes with w; mamba2 only writes, with dt.
A token of gdp is several updates, of which the first decays and the last is read.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, IntEnum
from typing import Any

from ..graph.layout import Shape
from ..graph.node import Api, Attr, Node, Op
from ..graph.types import DataType
from .declaration import declare

L2NORM_EPSILON = 1e-6
SMALLEST_LINEAR_GATE = 1e-10
GATE_LOWER_BOUND = -5.0
GUARD_MARGIN = 1 / 32
"""`beta_guard` stays this fraction inside the largest spread of beta that does not expand the state."""
GUARD_TOLERANCE = 4
"""In units of the data type's epsilon: how far rounding may take a guarded beta beyond that spread."""

GRADIENTS = {
    "q": "dq",
    "k": "dk",
    "v": "dv",
    "g": "dg",
    "beta": "dbeta",
    "w": "dw",
    "a": "da",
    "initial_state": "d_initial_state",
    "a_log": "d_a_log",
    "dt_bias": "d_dt_bias",
    "d": "dd",
    "z": "dz",
}
"""The port of each input's gradient, in the order of a backward node's outputs."""

_STATE_PORTS = {"final_state": "initial_state", "d_initial_state": "d_final_state"}
"""Where a scan ends, and where it starts. One buffer may serve both."""
_DATA_TYPES = (DataType.HALF, DataType.BFLOAT16, DataType.FLOAT, DataType.DOUBLE)
_SMALLEST_NORMAL_FLOAT = 2.0**-126


class GateDomain(IntEnum):
    LOG = 0
    LINEAR = 1


class Pass(Enum):
    """The values end the ops' names."""

    FORWARD = ""
    BACKWARD = "_bwd"
    SUMMARY = "_summary"
    SUMMARY_BACKWARD = "_summary_bwd"


LINEAR_ATTENTION_OPS: dict[Op, tuple[str, Pass]] = {}


@dataclass(frozen=True)
class Recurrence:
    """The sizes of a node, and its options with their defaults. Sizes that the node cannot tell are never used."""

    node: Node
    family: str
    kind: Pass
    tokens: int
    sequences: int
    heads: int
    """Those of the output and the states. An input with fewer is grouped."""
    key_dim: int
    value_dim: int
    updates: int
    """For each token."""

    @property
    def has_channel_gates(self) -> bool:
        return self.family in ("kda", "gdn2")

    @property
    def erases(self) -> bool:
        return self.family != "mamba2"

    @property
    def state_dims(self) -> Shape:
        """Of one sequence's state."""
        return self.heads, self.value_dim, self.key_dim

    @property
    def scale(self) -> float:
        return self.option("scale", max(self.key_dim, 1) ** -0.5) if self.erases else 1.0

    @property
    def l2norm_epsilon(self) -> float | None:
        """None if q and k are not normalized."""
        return self.option("qk_l2norm_eps", L2NORM_EPSILON) if self.option("use_qk_l2norm") else None

    @property
    def checkpoint_interval(self) -> int:
        """In updates; 0 if the node stores no checkpoints."""
        return self.option("checkpoint_every_n_tokens") if "state_checkpoints" in self.node.outputs else 0

    def option(self, name: str, default: Any = None) -> Any:
        """`default` stands for an option that was not given or that the family lacks."""
        value = self.node.attr(name) if name in self.node.op.attrs else None
        return default if value is None else value


def describe(node: Node) -> Recurrence:
    family, kind = LINEAR_ATTENTION_OPS[node.op]
    tokens, heads = node["g"].dims[:2]
    value_dim = node["v" if "v" in node else "do"].dims[-1]
    updates = node.attr("num_householder") if family == "gdp" else 1
    sequences = node["cu_seqlens"].volume - 1
    return Recurrence(node, family, kind, tokens, sequences, heads, node["k"].dims[-1], value_dim, updates)


def wanted_outputs(op: Op, arguments: Mapping[str, Any]) -> list[str]:
    """The optional outputs that these inputs and options ask for."""
    given = {name for name, value in arguments.items() if value is not None}
    asked = {
        "final_state": arguments.get("output_final_state"),
        "state_checkpoints": arguments.get("checkpoint_every_n_tokens"),
        "o_pre": arguments.get("output_pre_gate") and "z" in given,
        "composed_initial_state": "preceding_state_update" in given,
        "transition": arguments.get("output_transition"),
        **{gradient: port in given for port, gradient in GRADIENTS.items()},
    }
    return [name for name, port in op.outputs.items() if port.optional and asked[name]]


def output_type(node: Node, port: str) -> DataType:
    """For an output that is given none. NOT_SET while the input that decides it has none."""
    sources = dict.fromkeys(("o", "o_pre", "state_checkpoints"), "k")
    _, kind = LINEAR_ATTENTION_OPS[node.op]
    if kind in (Pass.FORWARD, Pass.BACKWARD):
        sources |= {"final_state": "initial_state", **{gradient: name for name, gradient in GRADIENTS.items()}}
    source = node.inputs.get(sources.get(port, ""))
    return source.dtype if source else DataType.FLOAT


def _infer(node: Node) -> None:
    _check_ranks_and_types(node)
    _check_options(node)
    recurrence = describe(node)
    _check_heads(recurrence)
    for port, accepted in _input_dims(recurrence).items():
        if port in node.inputs and node[port].dims not in accepted:
            shapes = " or ".join(str(list(shape)) for shape in dict.fromkeys(accepted))
            raise node.invalid(f"{port} is {node[port]}; {_sizes(recurrence)}, its dims must be {shapes}")
    dims = _output_dims(recurrence)
    for port, tensor in node.outputs.items():
        node.produce(port, dims[port])
        tensor.dtype = tensor.dtype or output_type(node, port)
    if recurrence.option("overwrite_initial_state") or "state_indices" in node:
        _check_in_place(node, recurrence.kind)


def _sizes(r: Recurrence) -> str:
    return f"for {r.tokens} tokens in {r.sequences} sequences, {r.heads} heads, K = {r.key_dim} and V = {r.value_dim}"


def _check_ranks_and_types(node: Node) -> None:
    family, _ = LINEAR_ATTENTION_OPS[node.op]
    rows = "[tokens, heads, size]"
    gates = rows if family in ("kda", "gdn2") else "[tokens, heads]"
    for port, dims in {"q": rows, "k": rows, "v": rows, "do": rows, "g": gates}.items():
        ranks = (3, 4) if family == "gdp" and port in ("k", "v") else (dims.count(",") + 1,)
        if port in node and len(node[port].dims) not in ranks:
            raise node.invalid(f"{port} is {node[port]}; tokens are packed, so its dims must be {dims}")
    for port, tensor in node.inputs.items():
        if port in ("cu_seqlens", "state_indices"):
            if tensor.dtype not in (DataType.INT32, DataType.INT64) or len(tensor.dims) != 1:
                raise node.invalid(f"{port} is {tensor} of {tensor.dtype.name}; it must be INT32 or INT64, of one dim")
        elif tensor.dtype.is_integer:
            raise node.invalid(f"{port} is {tensor} of {tensor.dtype.name}; it must hold floats")
    if not node["cu_seqlens"].volume:
        raise node.invalid(f"cu_seqlens is {node['cu_seqlens']}; it needs one offset more than there are sequences")
    types = {port: node[port].dtype for port in ("q", "k", "v") if port in node}
    if len(set(types.values())) > 1 or types["k"] not in _DATA_TYPES:
        found = ", ".join(f"{port} is {dtype.name}" for port, dtype in types.items())
        raise node.invalid(f"{found}; they must share one of {', '.join(dtype.name for dtype in _DATA_TYPES)}")


_NEEDS = (
    ("a_log", "safe_gate"),
    ("dt_bias", "safe_gate"),
    ("gate_lower_bound", "safe_gate"),
    ("allow_neg_eigval", "use_beta_sigmoid"),
    ("beta_guard", "use_qk_l2norm"),
    ("state_indices", "initial_state"),
    ("output_final_state", "final_state"),
    ("output_transition", "transition"),
    ("checkpoint_after_block", "checkpoint_every_n_tokens"),
    ("preceding_state_update", "preceding_transition"),
    ("preceding_transition", "preceding_state_update"),
    ("following_state_grad", "following_transition"),
    ("following_transition", "following_state_grad"),
    ("composed_initial_state", "preceding_state_update"),
    ("context_from_forward", "input_context"),
    ("o_pre", "z"),
    *((gradient, port) for port, gradient in GRADIENTS.items()),
)
"""The first of a pair has no meaning without the second, in the ops that have both."""
_EXCLUDES = (
    ("preceding_state_update", "state_indices"),
    ("preceding_state_update", "overwrite_initial_state"),
    ("following_state_grad", "overwrite_initial_state"),
    ("input_context", "output_context"),
)


def _check_options(node: Node) -> None:
    op, (_, kind) = node.op, LINEAR_ATTENTION_OPS[node.op]
    present = {*node.inputs, *node.outputs, *(name for name, value in node.options.items() if value)}
    needs = list(_NEEDS)
    if kind is Pass.FORWARD:
        needs += [
            ("checkpoint_every_n_tokens", "state_checkpoints"),
            ("state_checkpoints", "checkpoint_every_n_tokens"),
        ]
    if kind is Pass.BACKWARD:
        needs.append(("z", "o_pre"))
    for first, second in needs:
        if first in present and second not in present and second in (*op.inputs, *op.outputs, *op.attrs):
            raise node.invalid(f"{first} requires {second}")
    for first, second in _EXCLUDES:
        if first in present and second in present:
            raise node.invalid(f"{first} cannot be combined with {second}")
    values = {name: node.attr(name) for name in op.attrs}
    if values.get("safe_gate") and values["gate_domain"] is GateDomain.LINEAR:
        raise node.invalid("safe_gate takes raw logits, so it cannot be combined with the linear gate_domain")
    if not values.get("dt_min", 0) <= values.get("dt_max", 0):
        raise node.invalid(f"dt_min is {values['dt_min']}, which must not exceed dt_max, {values['dt_max']}")
    for name, least in (("num_householder", 1), ("checkpoint_every_n_tokens", 0)):
        if values.get(name, least) < least:
            raise node.invalid(f"{name} is {values[name]}; it must be at least {least}")
    if (epsilon := values.get("qk_l2norm_eps")) not in (None, L2NORM_EPSILON):
        if not _SMALLEST_NORMAL_FLOAT <= epsilon < 2.0**128:
            raise node.invalid(f"qk_l2norm_eps is {epsilon}; it must be a positive, normal float32")
        if not values["use_qk_l2norm"]:
            raise node.invalid("qk_l2norm_eps requires use_qk_l2norm")


def _check_heads(r: Recurrence) -> None:
    node = r.node
    heads = {port: node[port].dims[-2] for port in ("q", "k", "v") if port in node}
    most = max(heads.values()) if r.kind in (Pass.FORWARD, Pass.BACKWARD) else r.heads
    for port, count in heads.items():
        if not 0 < count <= most or most % count:
            raise node.invalid(f"{port} is {node[port]}, whose {count} heads must divide the output's {most}")
    if most != r.heads:
        raise node.invalid(f"g is {node['g']}; it must have the output's {most} heads")
    if not r.erases and heads.get("v", most) != most:
        raise node.invalid(f"v is {node['v']}; it must have all of the {most} heads")
    if not r.key_dim or not r.value_dim:
        raise node.invalid(f"K is {r.key_dim} and V is {r.value_dim}; both must be at least 1")


def _input_dims(r: Recurrence) -> dict[str, list[Shape]]:
    """The dims that each input may have."""
    node = r.node

    def by_update(*rest: int) -> list[Shape]:
        return [(r.tokens * r.updates, *rest), *([(r.tokens, r.updates, *rest)] if r.family == "gdp" else [])]

    def heads(port: str) -> int:
        return node[port].dims[-2] if port in node else 0

    def rows(port: str) -> int:
        return node[port].dims[0] if port in node.inputs else 0

    gate = (r.heads, r.key_dim) if r.has_channel_gates else (r.heads,)
    like_o: list[Shape] = [(r.tokens, r.heads, r.value_dim)]
    accepted: dict[str, list[Shape]] = {
        "q": [(r.tokens, heads("q"), r.key_dim)],
        "k": by_update(heads("k"), r.key_dim),
        "v": by_update(heads("v"), r.value_dim),
        "g": [(r.tokens, *gate)],
        "beta": by_update(*gate) if r.family == "gdn2" else by_update(r.heads),
        **dict.fromkeys(("w", "z", "do", "o_pre"), like_o),
        "a": [(r.heads,)],
        "a_log": [(r.heads,)],
        "dt_bias": [gate],
        "d": [(r.heads,), (r.heads, r.value_dim)],
        "state_indices": [(r.sequences,)],
        "initial_state": [(rows("initial_state") if "state_indices" in node else r.sequences, *r.state_dims)],
        "d_final_state": [(r.sequences, *r.state_dims)],
        "composed_initial_state": [(1, *r.state_dims)],
        "state_checkpoints": [(rows("state_checkpoints"), *r.state_dims)],
    }
    for states, transitions in (
        ("preceding_state_update", "preceding_transition"),
        ("following_state_grad", "following_transition"),
    ):
        accepted[states] = [(rows(states), *r.state_dims)]
        accepted[transitions] = [(rows(states), *_transition_dims(r))]
    return accepted


def _transition_dims(r: Recurrence) -> Shape:
    return (r.heads, r.key_dim, r.key_dim) if r.erases else (r.heads,)


def _output_dims(r: Recurrence) -> dict[str, Shape]:
    node = r.node
    if r.kind is Pass.BACKWARD:
        return {gradient: node[port].dims for port, gradient in GRADIENTS.items() if port in node}
    dims: dict[str, Shape] = {
        **dict.fromkeys(("o", "o_pre"), (r.tokens, r.heads, r.value_dim)),
        **dict.fromkeys(("final_state", "d_initial_state"), (r.sequences, *r.state_dims)),
        "composed_initial_state": (1, *r.state_dims),
        "transition": (r.sequences, *_transition_dims(r)),
    }
    if "state_indices" in node:
        dims["final_state"] = node["initial_state"].dims
    if r.checkpoint_interval:
        partial_blocks = 0 if r.option("checkpoint_after_block") else r.sequences
        needed = max(r.tokens * r.updates // r.checkpoint_interval + partial_blocks, 1)
        declared = node["state_checkpoints"].dims[:1]  # a caller who knows the lengths may declare just their rows
        dims["state_checkpoints"] = *(declared or [needed]), *r.state_dims
    return dims


def _check_in_place(node: Node, kind: Pass) -> None:
    before, after = ("initial_state", "final_state") if kind is Pass.FORWARD else ("d_final_state", "d_initial_state")
    if node.attr("overwrite_initial_state") and not (before in node and after in node):
        raise node.invalid(f"overwrite_initial_state requires {before} and {after}, which one buffer serves")
    if after in node and node[before].dtype != node[after].dtype:
        raise node.invalid(
            f"{before} is {node[before].dtype.name} and {after} is {node[after].dtype.name}; "
            "to share a buffer they need one type"
        )


_OFF = Attr(bool, False)
_OPTIONS = {
    "num_householder": Attr(int, 1),
    "scale": Attr(float),
    "checkpoint_every_n_tokens": Attr(int, 0),
    "gate_domain": Attr(GateDomain, GateDomain.LOG),
    "gate_lower_bound": Attr(float),
    "qk_l2norm_eps": Attr(float),
    "dt_softplus": Attr(bool, True),
    "dt_min": Attr(float, 0.0),
    "dt_max": Attr(float, math.inf),
}
"""Those that are not flags."""
_CHECKPOINTS = "checkpoint_every_n_tokens checkpoint_after_block"
_PRECEDING = "state_indices? preceding_state_update? preceding_transition?"
_FOLLOWING = "following_state_grad? following_transition? composed_initial_state?"
_STATES = "state_checkpoints? initial_state? d_final_state?"

_Signature = tuple[str, str, str]
"""Inputs, options and outputs, each in the order of NVIDIA's method."""


def _delta_rule(family: str) -> dict[Pass, _Signature]:
    gates = {
        "kda": "use_beta_sigmoid allow_neg_eigval safe_gate gate_domain gate_lower_bound",
        "gdn2": "use_beta_sigmoid allow_neg_eigval beta_guard safe_gate gate_domain gate_lower_bound",
    }.get(family, "use_beta_sigmoid allow_neg_eigval safe_gate gate_domain") + " batch_invariant"
    w, dw = ("w", "dw") if family == "gdn2" else ("", "")
    first, last = ("num_householder", "qk_l2norm_eps") if family == "gdp" else ("", "")
    # Only the summaries of the families with a scalar gate hand a context to the forward pass.
    takes_context, gives_context = ("input_context", "output_context") if family in ("gdn", "gdp") else ("", "")
    shared = f"use_qk_l2norm {_CHECKPOINTS} {gates} overwrite_initial_state"
    return {
        Pass.FORWARD: (
            f"q k v g beta {w} cu_seqlens initial_state? a_log? dt_bias? {_PRECEDING}",
            f"{first} scale output_final_state {shared} {takes_context} output_context {last}",
            "o final_state? state_checkpoints? composed_initial_state?",
        ),
        Pass.BACKWARD: (
            f"q k v g beta {w} cu_seqlens do {_STATES} a_log? dt_bias? {_FOLLOWING}",
            f"{first} scale {shared} input_context context_from_forward {last}",
            f"dq dk dv dg dbeta {dw} d_initial_state? d_a_log? d_dt_bias?",
        ),
        Pass.SUMMARY: (
            f"k v g beta {w} cu_seqlens initial_state? a_log? dt_bias?",
            f"{first} output_transition use_qk_l2norm {gates} {gives_context} {last}",
            "final_state transition?",
        ),
        Pass.SUMMARY_BACKWARD: (
            "q k g beta cu_seqlens do d_final_state? a_log? dt_bias?",
            f"{first} output_transition scale use_qk_l2norm {gates} output_context checkpoint_every_n_tokens {last}",
            "d_initial_state transition?",
        ),
    }


_STEP = "dt_softplus dt_min dt_max"
_MAMBA2: dict[Pass, _Signature] = {
    Pass.FORWARD: (
        f"q k v g a cu_seqlens initial_state? dt_bias? d? z? {_PRECEDING}",
        f"output_final_state {_CHECKPOINTS} {_STEP} output_pre_gate batch_invariant overwrite_initial_state",
        "o final_state? state_checkpoints? o_pre? composed_initial_state?",
    ),
    Pass.BACKWARD: (
        f"q k v g a cu_seqlens do {_STATES} dt_bias? d? z? o_pre? {_FOLLOWING}",
        f"{_CHECKPOINTS} {_STEP} batch_invariant overwrite_initial_state",
        "dq dk dv dg da d_initial_state? d_dt_bias? dd? dz?",
    ),
    Pass.SUMMARY: (
        "k v g a cu_seqlens initial_state? dt_bias?",
        f"output_transition {_STEP} batch_invariant",
        "final_state transition?",
    ),
    Pass.SUMMARY_BACKWARD: (
        "q k g a cu_seqlens do d_final_state? dt_bias?",
        f"output_transition {_STEP} batch_invariant",
        "d_initial_state transition?",
    ),
}

_TITLES = {
    "gdn": "Gated DeltaNet",
    "kda": "Kimi delta attention",
    "gdn2": "Gated DeltaNet 2",
    "gdp": "Gated DeltaProduct",
    "mamba2": "Mamba-2",
}
_PASS_TITLES = {
    Pass.FORWARD: "",
    Pass.BACKWARD: ": the gradient of each input",
    Pass.SUMMARY: ": each sequence's final state and transition, for context parallelism",
    Pass.SUMMARY_BACKWARD: ": the gradient of each sequence's initial state, and its transposed transition",
}


def _declare(family: str, kind: Pass, inputs: str, options: str, outputs: str) -> None:
    def infer(node: Node) -> None:
        _infer(node)

    infer.__name__ = family + kind.value
    infer.__doc__ = f"{_TITLES[family]} on packed tokens{_PASS_TITLES[kind]}."
    # hipDNN has the forward passes of gdn and kda, without the composed state.
    gives = "o final_state state_checkpoints" if infer.__name__ in ("gdn", "kda") else None
    api = Api(gives=gives, default_outputs=lambda values: wanted_outputs(op, values))
    attrs: dict[str, Any] = {name: _OPTIONS.get(name, _OFF) for name in options.split()}
    in_place = {after: before for after, before in _STATE_PORTS.items() if after in outputs.replace("?", "").split()}
    op = declare(
        inputs, outputs, needs_compute_type=False, in_place=in_place, strides_from_arrays=True, api=api, **attrs
    )(infer)
    LINEAR_ATTENTION_OPS[op] = family, kind


for _family in _TITLES:
    for _kind, _signature in (_MAMBA2 if _family == "mamba2" else _delta_rule(_family)).items():
        _declare(_family, _kind, *_signature)
