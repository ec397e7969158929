"""Attention on torch tensors: the two graphs, and the one differentiable operator that has all their options."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from hipdnn_core import DiagonalAlignment, Plan, TensorAttributes
from hipdnn_core.internal import GraphModel

from .graphs import Declared, Tensors, add_node, add_pointwise, plan_graph, run_graph
from .operators import operator
from .private import is_transforming

calls = dict.fromkeys(("fwd", "bwd", "fwd_cpp", "bwd_cpp", "fwd_fa2", "bwd_fa2", "fwd_torch", "bwd_torch"), 0)
"""How many forward and backward passes ran here. NVIDIA's other keys count fallbacks that we never take."""

UNBOUNDED = -1
FULL = (0, UNBOUNDED, UNBOUNDED)
CAUSAL = (0, UNBOUNDED, 0)

_QUERY_PORTS = ("q", "o", "do", "stats", "dq")
_KEY_PORTS = ("k", "v", "dk", "dv")
_BATCH_INVARIANT_KNOBS = (("splits", 1), ("tile_m", 64), ("tile_n", 64), ("warps", 4))
"""With these fixed, a row's sums are added in one order whatever else is in the batch."""


class Options(NamedTuple):
    """All that attention takes beside Q, K and V, which are (B, H, S, D) or, packed, (tokens, H, D)."""

    scale: float | None = None
    band: Sequence[int] = FULL
    """The diagonal's alignment, and the left and right bounds."""
    dropout_p: float = 0.0
    longest: Sequence[int] = (0, 0)
    """Bounds on the lengths of packed queries and keys."""
    batch_invariant: bool = False
    mask: Tensor | None = None
    """Of 4 dims. A float one is added to the scores; a bool one is true where a key is seen."""
    sinks: Tensor | None = None
    seed: Tensor | None = None
    lengths_q: Tensor | None = None
    lengths_kv: Tensor | None = None
    starts_q: Tensor | None = None
    """The B + 1 positions at which sequences start and the last one ends."""
    starts_kv: Tensor | None = None
    page_table: Tensor | None = None
    """(B, pages), for K and V of dims (pages, H, page size, D)."""


_FIRST_TENSOR = Options._fields.index("mask")


def attend(q: Tensor, k: Tensor, v: Tensor, options: Options) -> tuple[Tensor, Tensor]:
    """O and the LSE, differentiable in Q, K, V, the mask and the sinks. Dropout's seed is drawn from torch."""
    if options.dropout_p:
        options = options._replace(seed=new_seed(q))
    return (_Forward.apply if is_transforming() else _forward)(q, k, v, *options)


def attend_backward(
    do: Tensor, q: Tensor, k: Tensor, v: Tensor, o: Tensor, lse: Tensor, options: Options
) -> tuple[Tensor, Tensor, Tensor]:
    return _backward(do, o, lse, False, q, k, v, *options)[:3]


def new_seed(q: Tensor) -> Tensor:
    """Drawn on the device, so that it follows `manual_seed`, checkpointing and graph capture."""
    return torch.randint(torch.iinfo(torch.int64).max, (), device=q.device)


def four_dims(mask: Tensor | None) -> Tensor | None:
    return mask if mask is None or mask.dim() >= 4 else mask[(None,) * (4 - mask.dim())]


def run_forward(q: Tensor, k: Tensor, v: Tensor, o: Tensor, lse: Tensor, options: Options) -> None:
    """Fill `o` and `lse`, below torch's dispatcher."""
    tensors: dict[str, Any] = {"q": q, "k": k, "v": v, "o": o, "stats": lse}
    settings = _add_options(tensors, q, options)
    if options.batch_invariant and q.is_cuda:
        settings["knobs"] = _BATCH_INVARIANT_KNOBS
    run_graph(declare_forward, tensors, **settings)
    calls["fwd"] += 1
    if options.dropout_p == 1:
        o.zero_()


def plan_forward(q: Tensor, k: Tensor, v: Tensor, o: Tensor, lse: Tensor, options: Options) -> Plan:
    """What `run_forward` would run. Its uids count these five tensors from 0, and then the mask."""
    tensors: dict[str, Any] = {"q": q, "k": k, "v": v, "o": o, "stats": lse}
    return plan_graph(declare_forward, tensors, **_add_options(tensors, q, options))


def run_backward(
    do: Tensor, q: Tensor, k: Tensor, v: Tensor, o: Tensor, lse: Tensor, gradients: dict[str, Tensor], options: Options
) -> None:
    """Fill the gradients, which are named after the core's ports, below torch's dispatcher."""
    if options.dropout_p == 1:
        do = torch.zeros_like(o)
    elif options.starts_q is not None and do.stride() != o.stride():  # one position must mean one token in both
        do = torch.empty_like(o).copy_(do)
    tensors: dict[str, Any] = {"q": q, "k": k, "v": v, "o": o, "do": do, "stats": lse, **gradients}
    run_graph(declare_backward, tensors, **_add_options(tensors, q, options))
    calls["bwd"] += 1


def _add_options(tensors: dict[str, Any], q: Tensor, options: Options) -> dict[str, Any]:
    """Add the options that are tensors, and return the others as the graph's settings."""
    settings: dict[str, Any] = {
        "scale": q.shape[-1] ** -0.5 if options.scale is None else options.scale,
        "band": tuple(options.band),
    }
    if options.mask is not None:
        tensors["visible" if options.mask.dtype == torch.bool else "attn_mask"] = options.mask
    if options.dropout_p not in (0, 1):
        settings["dropout_probability"] = options.dropout_p
        tensors["seed"] = options.seed
    if options.page_table is not None:
        tensors["page_table_k"] = tensors["page_table_v"] = options.page_table[:, None, :, None]
    tensors["sink_token"] = options.sinks
    tensors["seq_len_q"] = options.lengths_q
    tensors["seq_len_kv"] = options.lengths_kv
    if options.starts_q is not None:
        settings["ragged_q"] = _make_ragged(tensors, "q", _QUERY_PORTS, options.starts_q, options.longest[0])
    if options.starts_kv is not None:
        settings["ragged_kv"] = _make_ragged(tensors, "kv", _KEY_PORTS, options.starts_kv, options.longest[1])
    return settings


def _make_ragged(
    tensors: dict[str, Any], side: str, ports: Sequence[str], starts: Tensor, longest: int
) -> tuple[tuple[str, int], ...]:
    """Declare one side's packed tensors as (B, H, S, D), and return each one's stride from token to token."""
    tensors[f"starts_{side}"] = starts = starts.flatten()
    if tensors[f"seq_len_{side}"] is None:
        tensors[f"seq_len_{side}"] = starts.diff()
    token_strides = []
    for port in ports:
        if (array := tensors.get(port)) is None:
            continue
        if array.dim() == 3:
            if not array.stride(0):  # the core counts offsets in elements
                array = array.clone(memory_format=torch.contiguous_format)
            (tokens, heads, width), (token_stride, head_stride, step) = array.shape, array.stride()
            dims = starts.numel() - 1, heads, min(longest, tokens), width
            tensors[port] = Declared(array, dims, (0, head_stride, token_stride, step))
        else:
            token_stride = array.stride(2)
        token_strides.append((port, max(token_stride, 1)))
    return tuple(token_strides)


def declare_forward(graph: GraphModel, tensors: Tensors, **settings: Any) -> None:
    add_node(graph, "sdpa", generate_stats=True, **_arguments(graph, tensors, **settings))


def declare_backward(graph: GraphModel, tensors: Tensors, **settings: Any) -> None:
    add_node(graph, "sdpa_backward", **_arguments(graph, tensors, **settings))


def _arguments(
    graph: GraphModel,
    tensors: Tensors,
    scale: float,
    band: Sequence[int],
    dropout_probability: float | None = None,
    ragged_q: Sequence[tuple[str, int]] = (),
    ragged_kv: Sequence[tuple[str, int]] = (),
) -> dict[str, Any]:
    ports = dict(tensors)
    for starts, ragged in ((ports.pop("starts_q", None), ragged_q), (ports.pop("starts_kv", None), ragged_kv)):
        for port, token_stride in ragged:
            ports[port].set_ragged_offset(starts).set_ragged_offset_multiplier(token_stride)
    if visible := ports.pop("visible", None):  # fused into the kernels, so no additive copy of the mask is made
        seen, hidden = TensorAttributes(0.0), TensorAttributes(-torch.inf)
        ports["attn_mask"] = add_pointwise(graph, "BINARY_SELECT", seen, hidden, visible)
    if dropout_probability:
        ports["offset"] = TensorAttributes(0)
    alignment, left, right = band
    return {
        **ports,
        "attn_scale_value": scale,
        "dropout_probability": dropout_probability,
        "padding_mask": "seq_len_q" in ports or "seq_len_kv" in ports,
        "diagonal_alignment": DiagonalAlignment(alignment),
        "left_bound": None if left < 0 else left,
        "right_bound": None if right < 0 else right,
    }


def _like(array: Tensor, starts: Tensor | None, width: int, dtype: torch.dtype) -> Tensor:
    """An array with heads and positions in `array`'s order. A ragged one is zeroed: nothing writes its gaps."""
    is_token_major = array.dim() == 4 and array.stride(2) > array.stride(1)
    order = (0, 2, 1, 3) if is_token_major else range(array.dim())
    made = torch.empty_permuted((*array.shape[:-1], width), tuple(order), dtype=dtype, device=array.device)
    return made if starts is None else made.zero_()


def _allocate_results(q: Tensor, k: Tensor, v: Tensor, *options: Any) -> tuple[Tensor, Tensor]:
    starts = Options(*options).starts_q
    o = _like(q, starts, v.shape[-1], q.dtype)
    if starts is None:
        return o, q.new_empty((*q.shape[:-1], 1), dtype=torch.float32)
    return o, _like(q, starts, 1, torch.float32)


def _allocate_gradients(
    do: Tensor, o: Tensor, lse: Tensor, needs_dmask: bool, q: Tensor, k: Tensor, v: Tensor, *options: Any
) -> tuple[Tensor, ...]:
    """Of Q, K, V, the mask and the sinks. The last two are empty where there are none."""
    given = Options(*options)
    operands = ((q, given.starts_q), (k, given.starts_kv), (v, given.starts_kv))
    extras = (given.mask if needs_dmask else None, given.sinks)
    return (
        *(_like(array, starts, array.shape[-1], array.dtype) for array, starts in operands),
        *(q.new_empty(0) if array is None else array.new_empty(array.shape) for array in extras),
    )


_OPERANDS = """Tensor q, Tensor k, Tensor v, float? scale, int[3] band, float dropout_p, SymInt[2] longest,
    bool batch_invariant, Tensor? mask, Tensor? sinks, Tensor? seed, Tensor? lengths_q, Tensor? lengths_kv,
    Tensor? starts_q, Tensor? starts_kv, Tensor? page_table"""
"""Q, K, V and the fields of `Options`."""


@operator("cudnn_compat::attention", _allocate_results, schema=f"({_OPERANDS}) -> (Tensor, Tensor)")
def _forward(q: Tensor, k: Tensor, v: Tensor, *options: Any) -> tuple[Tensor, Tensor]:
    o, lse = _allocate_results(q, k, v, *options)
    run_forward(q, k, v, o, lse, Options(*options))
    return o, lse


@operator(
    "cudnn_compat::attention_backward",
    _allocate_gradients,
    schema=f"(Tensor do, Tensor o, Tensor lse, bool needs_dmask, {_OPERANDS}) -> ({', '.join(['Tensor'] * 5)})",
)
def _backward(
    do: Tensor, o: Tensor, lse: Tensor, needs_dmask: bool, q: Tensor, k: Tensor, v: Tensor, *options: Any
) -> tuple[Tensor, ...]:
    given = Options(*options)
    dq, dk, dv, dmask, dsinks = _allocate_gradients(do, o, lse, needs_dmask, q, k, v, *options)
    gradients = {"dq": dq, "dk": dk, "dv": dv}
    if needs_dmask:
        gradients["dbias"] = dmask
    if given.sinks is not None:
        gradients["dsink_token"] = dsinks
    run_backward(do, q, k, v, o, lse, gradients, given)
    return dq, dk, dv, dmask, dsinks


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    q, k, v, *options = inputs
    ctx.settings = options[:_FIRST_TENSOR]
    ctx.save_for_backward(*output, q, k, v, *options[_FIRST_TENSOR:])
    ctx.mark_non_differentiable(output[1])


def _gradients(ctx: Any, do: Tensor, _dlse: Tensor) -> tuple[Tensor | None, ...]:
    o, lse, q, k, v, *tensors = ctx.saved_tensors
    options = Options(*ctx.settings, *tensors)
    if options.page_table is not None:
        raise NotImplementedError("paged attention has no gradient: block_table is for inference")
    needs_dmask = ctx.needs_input_grad[3 + _FIRST_TENSOR]
    backward = _Backward.apply if is_transforming() else _backward
    dq, dk, dv, dmask, dsinks = backward(do, o, lse, needs_dmask, q, k, v, *options)
    others = {"mask": dmask if needs_dmask else None, "sinks": None if options.sinks is None else dsinks}
    return dq, dk, dv, *map(others.get, Options._fields)


_forward.register_autograd(_gradients, setup_context=_save)


class _Forward(torch.autograd.Function):
    """`torch.func` cannot use the gradient that is registered with an operator, but can use this one."""

    generate_vmap_rule = True
    setup_context = staticmethod(_save)
    backward = staticmethod(_gradients)

    @staticmethod
    def forward(*arguments: Any) -> Any:
        return _forward(*arguments)


class _Backward(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(*arguments: Any) -> Any:
        return _backward(*arguments)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        pass

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> None:
        raise NotImplementedError("cudnn-compat's attention has no second derivative: use the math backend")
