"""Attention, forward and backward."""

from dataclasses import replace

from ...graph.types import DataType
from .attention_recipe import Recipe
from .table import FLOATS, LAYOUTS, Builder, case

_LENGTHS = (37, 20), (11, 45)

_BOTH_WAYS = {
    "plain": Recipe(),
    "causal_grouped": Recipe(batch=1, heads=(4, 2, 2), queries=150, keys=150, depth=(64, 64), scale=0.125, right=0),
    "window": Recipe(batch=1, queries=140, keys=200, left=30, right=3, bottom_right=True, scale_from="host"),
    "unequal_heads": Recipe(batch=1, heads=(6, 2, 3), depth=(48, 80), scale=-0.125, scale_from="device"),
    "padded": Recipe(lengths=_LENGTHS, right=0, bottom_right=True, sink=True),
    "ragged": Recipe(batch=3, heads=(2, 1, 1), queries=3, keys=5, lengths=((3, 2, 0), (4, 0, 5)), ragged=True),
    "bias_alibi": Recipe(heads=(3, 3, 3), bias=(1, 3, 37, 45), alibi=True, right=0),
    "dropout": Recipe(dropout="seed", bias=(2, 1, 1, 45)),
    "own_dropout_mask": Recipe(dropout="mask", depth=(5, 1)),
    "score_mod": Recipe(score_mod=True),
    "wide_heads": Recipe(batch=1, heads=(1, 1, 1), depth=(256, 256), scale=0.0625),
    "fp8": Recipe(heads=(2, 1, 1), keys=140, depth=(64, 64), scale=0.125, right=100, sink=True, scaling="tensor"),
    "mxfp8": Recipe(batch=1, heads=(2, 1, 1), keys=70, depth=(64, 64), scale=0.0625, scaling="block"),
    "mxfp8_wide_heads": Recipe(heads=(2, 2, 2), keys=140, depth=(192, 160), scale=0.03125, scaling="block"),
}
_FORWARD_ONLY = {
    "decode": Recipe(batch=1, heads=(8, 2, 2), queries=1, keys=1100, sink=True, row_outputs=("max", "sum_exp")),
    "paged": Recipe(heads=(4, 2, 2), lengths=_LENGTHS, page=16, right=0, bottom_right=True, row_outputs=()),
    "ragged_paged": Recipe(lengths=_LENGTHS, cumulative=True, ragged=True, page=3, log2=True),
    "block_mask": Recipe(batch=1, queries=130, keys=300, block_mask=True),
    "latent_heads": Recipe(batch=1, heads=(4, 1, 1), queries=2, depth=(576, 512), scale=0.04),
    "fp8_wide_heads": Recipe(batch=1, depth=(256, 256), scale=0.0625, scaling="tensor"),
}
RECIPES = {
    **{f"sdpa/{option}": recipe for option, recipe in (_BOTH_WAYS | _FORWARD_ONLY).items()},
    **{f"sdpa_backward/{option}": replace(recipe, backward=True) for option, recipe in _BOTH_WAYS.items()},
}


def _add_row(name: str, recipe: Recipe) -> None:
    def declare(c: Builder) -> None:
        recipe.declare(c)

    op, option = name.split("/")
    types = (DataType.FP8_E4M3, DataType.FP8_E5M2) if recipe.scaling else FLOATS
    case(op, types, LAYOUTS[:1] if recipe.ragged and not recipe.page else LAYOUTS, option)(declare)


for _name, _recipe in RECIPES.items():
    _add_row(_name, _recipe)
