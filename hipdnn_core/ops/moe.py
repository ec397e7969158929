"""Mixture of experts: consecutive groups of rows, each multiplied by its expert's matrix."""

from enum import IntEnum

from ..graph.layout import packed_strides
from ..graph.node import Api, Attr, Node
from ..graph.types import DataType
from .declaration import declare


class MoeGroupedMatmulMode(IntEnum):
    NONE = 0
    GATHER = 1
    SCATTER = 2
    COMBINE = 3


_MODE_PORTS = {
    MoeGroupedMatmulMode.NONE: (),
    MoeGroupedMatmulMode.GATHER: ("token_index",),
    MoeGroupedMatmulMode.SCATTER: ("token_index", "token_ks"),
    MoeGroupedMatmulMode.COMBINE: ("token_index", "token_ks", "top_k_scores"),
}


def routed_rows(node: Node) -> int:
    """How many rows the offsets divide into groups."""
    gathers = node.op is moe_grouped_matmul and node.attr("mode") == MoeGroupedMatmulMode.GATHER
    return node["token_index" if gathers else "token"].dims[1]


def group_count(node: Node, experts: int) -> int:
    """Group g belongs to expert g % experts. One offset more than there are groups says where the last one ends."""
    offsets = node["first_token_offset"]
    if offsets.volume != offsets.dims[0] or offsets.dtype not in (DataType.INT32, DataType.INT64):
        raise node.invalid(f"first_token_offset is {offsets}; it must be INT32 or INT64 of dims [groups, 1, 1]")
    if not 0 < experts <= offsets.volume or offsets.volume % experts > 1:
        raise node.invalid(f"{offsets} must have a multiple of {experts} entries (the experts), or one more")
    return offsets.volume - offsets.volume % experts


def _check_rows(node: Node, port: str) -> None:
    if len(node[port].dims) != 3 or node[port].dims[0] != 1:
        raise node.invalid(f"{port} is {node[port]}; its dims must be [1, rows, columns]")


@declare(
    "token weight first_token_offset token_index? token_ks? top_k_scores?",
    "output",
    api=Api(takes="token weight first_token_offset token_index? token_ks?"),
    mode=Attr(MoeGroupedMatmulMode, MoeGroupedMatmulMode.NONE),
    top_k=Attr(int, 0),
)
def moe_grouped_matmul(node: Node) -> None:
    """GATHER reads row r from token_index[r]. SCATTER writes it to token_index[r] * top_k + token_ks[r].

    COMBINE then sums each token's top_k rows, weighted by top_k_scores.
    """
    token, weight, mode, top_k = node["token"], node["weight"], node.attr("mode"), node.attr("top_k")
    _check_rows(node, "token")
    if len(weight.dims) != 3 or weight.dims[1] != token.dims[2]:
        raise node.invalid(f"weight is {weight}; for {token} its dims must be [experts, {token.dims[2]}, columns]")
    group_count(node, weight.dims[0])
    for port in _MODE_PORTS[mode]:
        if port not in node:
            raise node.invalid(f"mode {mode.name} needs {port}")
        _check_rows(node, port)
    if "top_k_scores" in node and mode != MoeGroupedMatmulMode.COMBINE:
        raise node.invalid(f"top_k_scores belongs to mode COMBINE, not to {mode.name}")
    rows = routed_rows(node)
    for port in _MODE_PORTS[mode][:2]:
        if node[port].dims != (1, rows, 1) or node[port].dtype not in (DataType.INT32, DataType.INT64):
            raise node.invalid(f"{port} is {node[port]}; it must be INT32 or INT64 of dims {[1, rows, 1]}")
    if "token_ks" in _MODE_PORTS[mode] and top_k < 1:
        raise node.invalid(f"mode {mode.name} needs a top_k of at least 1, not {top_k}")
    if mode == MoeGroupedMatmulMode.SCATTER and rows % top_k:
        raise node.invalid(f"the {rows} rows of {token} must be a multiple of top_k, which is {top_k}")
    if mode == MoeGroupedMatmulMode.COMBINE:
        _, rows, scores = node["top_k_scores"].dims
        if scores != top_k:
            raise node.invalid(f"top_k_scores is {node['top_k_scores']}; its last dim must be top_k, which is {top_k}")
    node.produce("output", (1, rows, weight.dims[2]))


@declare("doutput token first_token_offset", "dweight", shaped_by_caller=True)
def moe_grouped_matmul_bwd(node: Node) -> None:
    """The weights' gradient. There is an expert for each offset, unless dweight's dims say otherwise."""
    doutput, token = node["doutput"], node["token"]
    _check_rows(node, "doutput")
    _check_rows(node, "token")
    if doutput.dims[1] != token.dims[1]:
        raise node.invalid(f"{doutput} and {token} must have the same number of rows")
    experts = (node["dweight"].dims or node["first_token_offset"].dims)[0]
    group_count(node, experts)
    dims = experts, token.dims[2], doutput.dims[2]
    node.produce("dweight", dims, packed_strides(dims, (0, 2, 1)))
