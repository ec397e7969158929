"""The F8_128x4 scales of a grouped matmul's tokens, which lie in one of two ways.

cuDNN starts the scales of each group on a new tile of 128 rows. The other way is to tile the scales of all tokens as
one matrix. That is what is meant if they have just the rows that it takes.
"""

from typing import NamedTuple

from ..graph.model import OpGraph
from ..graph.node import Node
from ..graph.tensor import TensorAttributes
from .moe import MoeGroupedMatmulMode, moe_grouped_matmul
from .quantization import TILE_ROWS, block_scale_dequantize, block_sizes, grouped_scale_rows


class TokenScales(NamedTuple):
    scale: TensorAttributes
    tokens: int
    offsets: TensorAttributes

    @property
    def is_grouped(self) -> bool:
        return self.scale.dims[1] != self.tokens + -self.tokens % TILE_ROWS

    @property
    def rows(self) -> int:
        """The most that may be read. cuDNN's callers declare one for each token, and bind what the groups need."""
        declared = self.scale.dims[1]
        return grouped_scale_rows(self.tokens, self.offsets.volume) if declared % TILE_ROWS else declared


def token_scales(graph: OpGraph) -> dict[Node, TokenScales]:
    """By the node that dequantizes the tokens."""
    found = {}
    for node in graph.live_nodes:
        if node.op is not moe_grouped_matmul or node.attr("mode") == MoeGroupedMatmulMode.GATHER:
            continue
        producer, offsets = graph.producers.get(node["token"]), node["first_token_offset"]
        if producer is None or producer.op is not block_scale_dequantize or not producer["scale"].reordering:
            continue
        is_row_major = producer["scale"].strides[2] == 1
        if block_sizes(producer)[1] == 1 and is_row_major and node["token"].volume:
            scales = TokenScales(producer["scale"], node["token"].dims[1], offsets)
            if offsets not in graph.producers:
                found[producer] = scales
            elif scales.is_grouped:
                raise node.unsupported(f"{scales.scale} is tiled by groups, so {offsets} must be an input of the graph")
    return found


def buffer_sized_uids(graph: OpGraph) -> list[int]:
    """Of the token scales that the caller gives. A longer buffer than is declared says how many rows they have."""
    return [each.scale.get_uid() for each in token_scales(graph).values() if each.scale not in graph.producers]
