"""Scaled dot-product attention. The fp8 and MXFP8 forms are the same two ops with more ports."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Any

from ..graph.errors import not_set
from ..graph.layout import Shape, broadcasts_to, is_packed, packed_strides, stride_order
from ..graph.node import Api, Attr, Node
from ..graph.tensor import TensorAttributes
from ..graph.types import DataType
from .declaration import declare, no_outputs
from .quantization import TILE_ROWS, check_scales

MASK_TILE = 128
"""One bit of a block mask switches a square of this side."""
_ALONG_DEPTH, _ALONG_SEQUENCE = (1, 1, 1, 32), (1, 1, 32, 1)
_LONGEST = 2**30
_NO_BOUND = -1
_DESCALES_BY_HEAD = ("descale_q", "descale_k", "descale_v")


class DiagonalAlignment(IntEnum):
    TOP_LEFT = 0
    BOTTOM_RIGHT = 1


class AttentionImplementation(IntEnum):
    """cuDNN's choice between two forms of one computation. It changes nothing here."""

    AUTO = 0
    COMPOSITE = 1
    UNIFIED = 2


@dataclass(frozen=True)
class Attention:
    """The sizes and the band of one node. Query i sees key j where i - left < j - shift <= i + right.

    The shift is 0, or with `bottom_right` a sequence's number of keys less its number of queries.
    """

    batch: int
    heads: int
    heads_k: int
    heads_v: int
    queries: int
    keys: int
    depth: int
    depth_v: int
    left: int | None
    right: int | None
    bottom_right: bool
    tokens_first: bool
    """The dims of Q, K, V and the results read (B, S, H, D), as in hipDNN's ragged graphs."""

    @property
    def scores(self) -> Shape:
        return self.batch, self.heads, self.queries, self.keys

    @property
    def dropout_pitch(self) -> int:
        """The distance between two rows of scores in the random stream, which comes in runs of four."""
        return -(-self.keys // 4) * 4

    def bhsd(self, values: Shape) -> Shape:
        """Dims or strides of Q, K, V or a result in (B, H, S, D) order; and the way back."""
        return _swapped(values) if self.tokens_first else values


def describe(node: Node) -> Attention:
    q, k, v = node["q"], node["k"], node["v"]
    for tensor in (q, k, v):
        if len(tensor.dims) != 4:
            raise node.invalid(f"{tensor} must have the 4 dims (batch, heads, sequence, head size)")
    tokens_first = _is_tokens_first(node)
    q_dims, k_dims, v_dims = (_swapped(t.dims) if tokens_first else t.dims for t in (q, k, v))
    keys, options = _count_keys(node, k_dims[2], v_dims[2]), node.options
    left, right = (None if options.get(key) == _NO_BOUND else options.get(key) for key in ("left_bound", "right_bound"))
    bottom_right = options.get("diagonal_alignment") == DiagonalAlignment.BOTTOM_RIGHT
    if options.get("causal_mask") or options.get("causal_mask_bottom_right"):
        right, bottom_right = 0, options.get("causal_mask_bottom_right", False)
    left, right = (bound and max(-_LONGEST, min(bound, _LONGEST - 1)) for bound in (left, right))
    batch, heads, queries, depth = q_dims
    sizes = batch, heads, k_dims[1], v_dims[1], queries, keys, depth, v_dims[3]
    return Attention(*sizes, left, right, bottom_right, tokens_first)


def _is_tokens_first(node: Node) -> bool:
    """Ragged tokens lie one after the other, so the strides tell. But given lengths, cuDNN allows whole heads too."""
    q, k = node["q"], node["k"]
    if not q.ragged_offset:
        return False
    if length_port(node, "q") != "q":
        may_be = node.options.get("sequence_by_strides") and "seq_len_q" in node and "page_table_k" not in node
        if not may_be or max(q.dims[1], k.dims[1]) == 1 or q.dims[2] % max(k.dims[2], 1):
            return False
    return (q.strides[1], q.dims[1]) > (q.strides[2], q.dims[2])


def describe_masks(node: Node) -> str:
    """In words, all that hides keys or changes their weights."""
    size, masks = describe(node), []
    if size.right is not None:
        masks.append(f"{size.right} keys to the right" if size.right else "causal")
    if size.left is not None:
        masks.append(f"a window of {size.left} keys to the left")
    if masks:
        masks[-1] += f" (diagonal from the {'bottom right' if size.bottom_right else 'top left'})"
    dropout = node.attr("dropout_probability")
    others = {
        "lengths for each sequence": length_port(node, "q") or length_port(node, "kv"),
        "bias": "attn_mask" in node,
        "ALiBi": node.attr("alibi_mask"),
        "block mask": "block_mask" in node,
        "score_mod": "score" in node,
        "sinks": "sink_token" in node,
        f"dropout {dropout or 'by a mask'}": dropout or "dropout_mask" in node,
    }
    return ", ".join([*masks, *(name for name, is_there in others.items() if is_there)]) or "none"


def length_port(node: Node, side: str) -> str | None:
    """Where the lengths of the side `q` or `kv` come from: lengths, their running sums, or a ragged operand."""
    for port in (f"seq_len_{side}", f"cu_seq_len_{side}"):
        if port in node:
            return port
    return next((port for port in side if node[port].ragged_offset), None)


def scale_blocks(node: Node) -> dict[str, Shape]:
    """For MXFP8, the block that shares one scale in each operand. It lies along the axis that the product sums over."""
    if "descale_q" not in node or node["descale_q"].dtype != DataType.FP8_E8M0:
        return {}
    if node.op is sdpa:
        return {"q": _ALONG_DEPTH, "k": _ALONG_DEPTH, "v": _ALONG_SEQUENCE}
    return dict.fromkeys(("q", "k", "v", "do"), _ALONG_DEPTH) | dict.fromkeys(("q_t", "k_t", "do_t"), _ALONG_SEQUENCE)


def joins_heads(node: Node, port: str) -> bool:
    """Whether the scales of all heads are tiled as one matrix, as cuDNN has them where blocks lie along the sequence.

    With a single row of tiles, that is the same as one matrix for each head.
    """
    scales = node[f"descale_{port}"]
    return bool(scales.reordering) and scale_blocks(node)[port] == _ALONG_SEQUENCE and scales.dims[3] > TILE_ROWS


def narrow_type(node: Node, port: str) -> DataType | None:
    """The fp8 type to which the softmax (`q`) or the scores' gradient (`do`) is rounded, once it is scaled."""
    scaled = "scale_s" if port == "q" else "scale_dp"
    return node[port].dtype if scaled in node and node[port].dtype.bits == 8 else None


_SHARED_ATTRS: dict[str, Any] = {
    "alibi_mask": Attr(bool, False),
    "padding_mask": Attr(bool, False),
    "causal_mask": Attr(bool, False),
    "causal_mask_bottom_right": Attr(bool, False),
    "dropout_probability": Attr(float),
    "attn_scale_value": Attr(float),
    "left_bound": Attr(int),
    "right_bound": Attr(int),
    "diagonal_alignment": Attr(DiagonalAlignment, DiagonalAlignment.TOP_LEFT),
    "max_total_seq_len_q": Attr(int),
    "max_total_seq_len_kv": Attr(int),
    "sequence_by_strides": Attr(bool, False),
}
_SHARED_INPUTS = """attn_mask? scale? seq_len_q? seq_len_kv? seed? offset? dropout_mask? dropout_scale? sink_token?
    descale_q? descale_k? descale_v? descale_s? scale_s? score? modified_score?"""
_SHARED_ALIASES = {
    "bias": "attn_mask",
    "diagonal_band_left_bound": "left_bound",
    "diagonal_band_right_bound": "right_bound",
    "sliding_window_length": "left_bound",
}
_FORWARD_API = Api(
    gives="o stats",
    aliases={
        **_SHARED_ALIASES,
        "logit_max": "max",
        "score_sum_exp": "sum_exp",
        "paged_attention_k_table": "page_table_k",
        "paged_attention_v_table": "page_table_v",
        "paged_attention_max_seq_len_kv": "max_seq_len_kv",
    },
    default_outputs=lambda values: ["stats"] * bool(values.get("generate_stats")),
    output_types=dict.fromkeys(("stats", "amax_s", "amax_o"), DataType.FLOAT),
    cudnn_names="SDPA_attributes SDPA_fp8_attributes Scaled_dot_product_flash_attention_attributes",
)
_BACKWARD_API = Api(
    gives="dq dk dv",
    aliases={**_SHARED_ALIASES, "deterministic_algorithm": "is_deterministic_algorithm"},
    default_outputs=no_outputs,
    output_types=dict.fromkeys(("amax_dq", "amax_dk", "amax_dv", "amax_dp"), DataType.FLOAT),
    cudnn_names="""SDPA_backward_attributes SDPA_fp8_backward_attributes
        Scaled_dot_product_flash_attention_backward_attributes""",
)


@declare(
    "q k v page_table_k? page_table_v? attn_mask?",
    "score",
    needs_compute_type=False,
    ragged_ports="q k v page_table_k page_table_v",
    api=None,
    max_seq_len_kv=Attr(int),
)
def attention_score(node: Node) -> None:
    """Stands for the scaled scores, or their gradient, that a `score_mod` callback is given. Never stored."""
    node.produce("score", describe(node).scores)
    node["score"].dtype = DataType.DOUBLE if node["q"].dtype == DataType.DOUBLE else DataType.FLOAT


@declare(
    f"q k v {_SHARED_INPUTS} page_table_k? page_table_v? block_mask? scale_o? cu_seq_len_q? cu_seq_len_kv?",
    "o stats? max? sum_exp? rng_dump? amax_s? amax_o?",
    needs_compute_type=False,
    ragged_ports="q k v o stats max sum_exp page_table_k page_table_v",
    reordered_ports="descale_q descale_k descale_v",
    in_place={"o": "q"},
    api=_FORWARD_API,
    generate_stats=Attr(bool),
    max_seq_len_kv=Attr(int),
    mma_core_mode=Attr(DataType, DataType.NOT_SET),
    implementation=Attr(AttentionImplementation, AttentionImplementation.AUTO),
    unfuse_fma=Attr(bool, False),
    stats_use_log2=Attr(bool, False),
    **_SHARED_ATTRS,
)
def sdpa(node: Node) -> None:
    """dropout(softmax(masks(score_mod(scale * Q K^T) + bias + ALiBi))) V. A row that sees no key is zero."""
    size = _check(node)
    rows = size.batch, size.heads, size.queries
    _produce_like(node, "o", size.bhsd((*rows, size.depth_v)), node["q"])
    for port in ("stats", "max", "sum_exp"):
        node.produce(port, size.bhsd((*rows, 1)))
    if mask := node.get("block_mask"):
        tiles = (*rows[:2], -(-size.queries // MASK_TILE), -(-size.keys // (8 * MASK_TILE)))
        covers = len(mask.dims) == 4 and all(have >= need for have, need in zip(mask.dims[2:], tiles[2:]))
        if mask.dtype not in (DataType.UINT8, DataType.INT8) or not (covers and broadcasts_to(mask.dims[:2], rows[:2])):
            raise node.invalid(f"block_mask is {mask}; it must be UINT8 of dims {list(tiles)}, one bit for each tile")


@declare(
    f"""q k v o do stats {_SHARED_INPUTS} dropout_scale_inv? dscore? modified_dscore?
    descale_o? descale_do? descale_dp? scale_dq? scale_dk? scale_dv? scale_dp?
    q_t? k_t? do_t? do_f16? descale_q_t? descale_k_t? descale_do_t?""",
    "dq dk dv dbias? dsink_token? rng_dump? amax_dq? amax_dk? amax_dv? amax_dp?",
    needs_compute_type=False,
    ragged_ports="q k v o do stats dq dk dv",
    reordered_ports="descale_q descale_k descale_v descale_do descale_q_t descale_k_t descale_do_t",
    api=_BACKWARD_API,
    is_deterministic_algorithm=Attr(bool, False),
    **_SHARED_ATTRS,
)
def sdpa_backward(node: Node) -> None:
    """The gradients of `sdpa`, from its output and its natural-log stats."""
    size = _check(node)
    rows = size.batch, size.heads, size.queries
    wanted = dict.fromkeys(("o", "do", "do_t", "do_f16"), size.bhsd((*rows, size.depth_v)))
    wanted.update(stats=size.bhsd((*rows, 1)), q_t=node["q"].dims, k_t=node["k"].dims)
    for port, dims in wanted.items():
        if port in node and node[port].dims != dims:
            raise node.invalid(f"{port} is {node[port]}, but Q, K and V give dims {list(dims)}")
    for port in "qkv":
        _produce_like(node, f"d{port}", node[port].dims, node[port])
    for gradient, port in (("dbias", "attn_mask"), ("dsink_token", "sink_token")):
        if gradient in node:
            if port not in node:
                raise not_set(f"{node}: {gradient} is asked for, but {port} is not set")
            dims = node[gradient].dims or node[port].dims
            whole = size.scores if port == "attn_mask" else (*rows[:2], 1, 1)
            if not broadcasts_to(dims, whole):
                raise node.invalid(f"{gradient} is {node[gradient]}; each dim must be 1 or that of {list(whole)}")
            node.produce(gradient, dims)


def _swapped(values: Shape) -> Shape:
    return values[0], values[2], values[1], values[3]


def _produce_like(node: Node, port: str, dims: Shape, model: TensorAttributes) -> None:
    outer = [axis for axis in stride_order(model.dims, model.strides) if axis in (1, 2)]
    node.produce(port, dims, packed_strides(dims, (0, *outer, 3)))


def _count_keys(node: Node, k_length: int, v_length: int) -> int:
    dense, capacities = [], []
    for port, length in (("page_table_k", k_length), ("page_table_v", v_length)):
        table = node.get(port)
        if table is None:
            dense.append(length)
        elif len(table.dims) != 4 or not table.dtype.is_integer or (table.dims[1], table.dims[3]) != (1, 1):
            raise node.invalid(f"{port} is {table}; it must hold integers, with dims (batch, 1, pages, 1)")
        capacities.append(length if table is None else length * table.dims[2])
    if len(dense) == 2 and k_length != v_length:
        raise node.invalid(f"{node['k']} and {node['v']} must have one length: {k_length} != {v_length}")
    limit = node.options.get("max_seq_len_kv")
    if limit is None and not dense:
        widths = [t.dims[-1] for t in (node.get("attn_mask"), node.get("rng_dump")) if t and t.dims]
        limit = next((width for width in widths if width != 1), None)
    if limit is not None and limit < 0:
        raise node.invalid(f"max_seq_len_kv is {limit}; it cannot be negative")
    return min(capacities if limit is None or len(dense) == 2 else [*capacities, limit])


def _check(node: Node) -> Attention:
    size = describe(node)
    if not size.tokens_first or length_port(node, "q") == "q":
        node.options.pop("sequence_by_strides", None)  # it changes nothing, so it stays out of keys and files
    for port in ("stats", "max", "sum_exp"):
        node.restore_ones(port, size.bhsd((*size.scores[:3], 1)))
    for port in ("sink_token", "dsink_token"):
        if port in node and node[port].volume > 1 and not broadcasts_to(node[port].dims, (*size.scores[:2], 1, 1)):
            node.restore_ones(port, (1, size.heads, 1, 1))
    _check_operands(node, size)
    _check_masks(node, size)
    _check_dropout(node)
    _check_scales(node, size)
    node.produce("rng_dump", size.scores)
    for port, tensor in node.outputs.items():
        if port.startswith("amax_"):
            node.produce(port, (1,) * (len(tensor.dims) or 4))
    return size


def _check_operands(node: Node, size: Attention) -> None:
    q = node["q"]
    if node["k"].dims[3] != size.depth:
        raise node.invalid(f"{q} and {node['k']} must have one head size: {size.depth} != {node['k'].dims[3]}")
    for port, heads in (("k", size.heads_k), ("v", size.heads_v)):
        tensor, table = node[port], node.get(f"page_table_{port}")
        if size.heads and (not heads or size.heads % heads):
            raise node.invalid(f"the {size.heads} heads of {q} must be a multiple of the {heads} heads of {tensor}")
        if (table or tensor).dims[0] != size.batch:
            raise node.invalid(f"{table or tensor} must have the batch size of {q}, {size.batch}")
        if table and (tensor.ragged_offset or (size.batch * size.keys and not tensor.dims[0])):
            raise node.invalid(f"{tensor} is paged, so it needs at least one page and no ragged offset")
    for port in ("q", "k", "v", "do", "attn_mask"):
        if port in node and node[port].dtype.is_integer:
            reason = "; it is added to the scores, so hide a key with -inf" if port == "attn_mask" else ""
            name = "the bias" if reason else port
            raise node.invalid(f"{name} is {node[port]} of type {node[port].dtype.name}, but must be a float{reason}")
    if max(size.queries, size.keys) > _LONGEST // 2:
        raise node.unsupported(f"{size.queries} queries and {size.keys} keys; the limit is 2^29 of each")


def _check_masks(node: Node, size: Attention) -> None:
    for port in ("attn_mask", "dropout_mask", "modified_score", "modified_dscore", "sink_token"):
        dims = (*size.scores[:2], 1, 1) if port == "sink_token" else size.scores
        if port in node and not broadcasts_to(node[port].dims, dims):
            raise node.invalid(f"{port} is {node[port]}, which does not broadcast to dims {list(dims)}")
    for port in ("score", "dscore"):
        if (port in node) != (f"modified_{port}" in node):
            raise not_set(f"{node}: {port} and modified_{port} go together")
    if node.attr("causal_mask") and node.attr("causal_mask_bottom_right"):
        raise node.invalid("causal_mask and causal_mask_bottom_right cannot both be set")
    if node.attr("right_bound") not in (None, _NO_BOUND, size.right) and size.right == 0:
        raise node.invalid(f"a causal mask has the right bound 0, not {node.attr('right_bound')}")
    if (size.left is not None and size.left < 1) or (size.right is not None and size.right < 0):
        raise node.invalid(f"the left bound must be at least 1 and the right at least 0: {size.left}, {size.right}")
    if node.attr("padding_mask") and not (length_port(node, "q") or length_port(node, "kv")):
        raise not_set(f"{node}: a padding mask needs seq_len_q or seq_len_kv")
    for side in ("q", "kv"):
        _check_per_batch(node, f"seq_len_{side}", node.get(f"seq_len_{side}"), size.batch)
        _check_per_batch(node, f"cu_seq_len_{side}", node.get(f"cu_seq_len_{side}"), size.batch + 1)
        if f"seq_len_{side}" in node and f"cu_seq_len_{side}" in node:
            raise node.invalid(f"seq_len_{side} and cu_seq_len_{side} cannot both be set")
        source = length_port(node, side)
        if source in ("q", "k", "v") and size.bhsd(node[source].strides)[2] < 1:
            raise node.invalid(f"{node[source]} has no lengths, so its offsets need a positive sequence stride")
    for port, tensor in (*node.inputs.items(), *node.outputs.items()):
        _check_per_batch(node, f"the ragged offset of {port}", tensor.ragged_offset, size.batch + 1)


def _check_per_batch(node: Node, what: str, tensor: TensorAttributes | None, count: int) -> None:
    if tensor and not (tensor.dtype.is_integer and tensor.volume >= count and tensor.volume in tensor.dims):
        raise node.invalid(f"{what} is {tensor} of type {tensor.dtype.name}; it must be a list of {count} integers")


def _check_dropout(node: Node) -> None:
    probability = node.attr("dropout_probability")
    if probability is None:
        if "rng_dump" in node:
            raise not_set(f"{node}: rng_dump is asked for, but there is no dropout probability")
    elif not 0 <= probability < 1:
        raise node.invalid(f"the dropout probability is {probability}; it must be at least 0 and below 1")
    elif "dropout_mask" in node:
        raise node.invalid("dropout takes a probability or a mask, not both")
    elif probability or "rng_dump" in node:
        for port in ("seed", "offset"):
            if port not in node or node[port].volume != 1 or not node[port].dtype.is_integer:
                raise not_set(f"{node}: dropout needs a {port} that is one integer")


def _check_descale_by_head(node: Node, port: str, size: Attention) -> None:
    tensor = node[port]
    if len(tensor.dims) > 1:
        node.restore_ones(port, (*tensor.dims[:2], 1, 1))
    if tensor.dims[2:] != (1, 1) or tensor.dims[0] not in (1, size.batch) or size.heads % max(tensor.dims[1], 1):
        raise node.invalid(
            f"{port} is {tensor}; it must have one element, or the dims ({size.batch} or 1, "
            f"a divisor of the {size.heads} heads, 1, 1)"
        )


def _check_scales(node: Node, size: Attention) -> None:
    if "scale" in node and node.attr("attn_scale_value") is not None:
        raise node.invalid("the scale is given twice, as a tensor and as a value")
    blocked = scale_blocks(node)
    for port, tensor in node.inputs.items():
        if "scale" in port and tensor.volume != 1 and port.removeprefix("descale_") not in blocked:
            if node.op is not sdpa or port not in _DESCALES_BY_HEAD or not tensor.volume:
                raise node.invalid(f"{port} is {tensor}; it must have one element")
            _check_descale_by_head(node, port, size)
    if strays := [port for port in ("q_t", "k_t", "do_t") if port in node and not blocked]:
        raise node.invalid(f"{strays[0]} is an operand of MXFP8 attention, whose descale_q is FP8_E8M0")
    for port, blocks in blocked.items():
        if port not in node or f"descale_{port}" not in node:
            raise not_set(f"{node}: MXFP8 attention needs {port} and descale_{port}")
        tensor, scales = node[port], node[f"descale_{port}"]
        if tensor.ragged_offset or f"page_table_{port}" in node:
            raise node.unsupported(f"{tensor} is ragged or paged, and block scales have no such layout")
        if scales.dtype != DataType.FP8_E8M0:
            raise node.invalid(f"descale_{port} is {scales} of type {scales.dtype.name}, but descale_q is FP8_E8M0")
        if scales.reordering and blocks == _ALONG_SEQUENCE and not is_packed(scales.dims[-2:], scales.strides[-2:]):
            scales.strides = packed_strides(scales.dims)  # cuDNN does not read these strides, so callers give any
        check_scales(node, scales, tensor, blocks)
        outer = zip(scales.dims[:2], scales.strides, packed_strides(scales.dims))
        if joins_heads(node, port) and any(size > 1 and stride != packed for size, stride, packed in outer):
            raise node.invalid(
                f"descale_{port} is {scales}, whose F8_128x4 tiles run through all heads, so its first strides must be "
                f"{list(packed_strides(scales.dims)[:2])}, not {list(scales.strides[:2])}"
            )
