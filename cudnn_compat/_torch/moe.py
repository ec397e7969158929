"""The grouped matmul of a mixture of experts."""

from typing import Any

import torch
from torch import Tensor

from hipdnn_core import MoeGroupedMatmulMode

from .graphs import run_op
from .operators import operator


def moe_grouped_matmul(
    token: Tensor,
    weight: Tensor,
    first_token_offset: Tensor,
    token_index: Tensor | None = None,
    token_ks: Tensor | None = None,
    mode: str = "none",
    top_k: int = 1,
) -> Tensor:
    """Multiply each group of rows of token (1, M, K) by its expert's matrix of weight (E, K, N).

    Group g starts at row first_token_offset[g] and belongs to expert g % E. Mode "gather" reads row r from
    token_index[r], and "scatter" writes it to token_index[r] * top_k + token_ks[r]; both are (1, rows, 1).
    """
    if mode not in ("none", "gather", "scatter"):
        raise ValueError(f"Invalid mode {mode!r}: it must be one of none, gather and scatter")
    if mode != "none" and token_index is None:
        raise ValueError(f"{mode.upper()} mode requires token_index")
    if mode == "scatter" and token_ks is None:
        raise ValueError("SCATTER mode requires token_ks")
    if token.dim() != 3 or weight.dim() != 3:
        raise ValueError(f"token must be (1, M, K) and weight (E, K, N), not {token.shape} and {weight.shape}")
    token_index, token_ks = None if mode == "none" else token_index, token_ks if mode == "scatter" else None
    return _forward(token, weight, first_token_offset, token_index, token_ks, mode, top_k)


def swiglu_moe(routed_x: Tensor, Wg: Tensor, Wu: Tensor, Wd: Tensor, first_token_offset: Tensor) -> Tensor:
    """`swiglu_mlp` of each expert's rows of routed_x (1, S, H), with weights Wg, Wu (E, I, H) and Wd (E, H, I).

    first_token_offset holds the E + 1 bounds of the experts' rows. Rows past the last bound give zeros.
    """
    if Wg.dim() != 3 or Wu.shape != Wg.shape or Wd.shape != Wg.mT.shape:
        shapes = [tuple(weight.shape) for weight in (Wg, Wu, Wd)]
        raise ValueError(f"Wg, Wu and Wd must be (E, I, H), (E, I, H) and (E, H, I), not {shapes}")
    if first_token_offset.numel() != len(Wg) + 1:
        raise ValueError(f"first_token_offset needs {len(Wg) + 1} bounds, not {first_token_offset.numel()}")
    offsets = first_token_offset.reshape(-1, 1, 1)
    gate, up = (moe_grouped_matmul(routed_x, weight.mT, offsets) for weight in (Wg, Wu))
    return moe_grouped_matmul(torch.nn.functional.silu(gate) * up, Wd.mT, offsets)


def _allocate_output(token: Tensor, weight: Tensor, offsets: Tensor, index: Any, ks: Any, mode: str, *_: Any) -> Tensor:
    return token.new_empty(1, (index if mode == "gather" else token).shape[1], weight.shape[2])


@operator("cudnn_compat::moe_grouped_matmul", _allocate_output)
def _forward(
    token: Tensor, weight: Tensor, offsets: Tensor, index: Tensor | None, ks: Tensor | None, mode: str, top_k: int
) -> Tensor:
    output = _allocate_output(token, weight, offsets, index, ks, mode)
    inputs = {"token": token, "weight": weight, "first_token_offset": offsets, "token_index": index, "token_ks": ks}
    run_op("moe_grouped_matmul", {**inputs, "output": output}, mode=MoeGroupedMatmulMode[mode.upper()], top_k=top_k)
    return output


def _allocate_dweight(doutput: Tensor, token: Tensor, offsets: Tensor, weight: Tensor) -> Tensor:
    return torch.empty_like(weight)


@operator("cudnn_compat::moe_grouped_matmul_bwd", _allocate_dweight)
def _weight_gradient(doutput: Tensor, token: Tensor, offsets: Tensor, weight: Tensor) -> Tensor:
    dweight = _allocate_dweight(doutput, token, offsets, weight)
    tensors = {"doutput": doutput, "token": token, "first_token_offset": offsets, "dweight": dweight}
    run_op("moe_grouped_matmul_bwd", tensors)
    return dweight


def _with_spare_row(array: Tensor, places: Tensor) -> tuple[Tensor, Tensor]:
    """The array with a last row of zeros, and the places with those outside the array sent there."""
    rows, places = array.shape[1], places.flatten()
    return torch.nn.functional.pad(array, (0, 0, 0, 1)), places.where((places >= 0) & (places < rows), rows)


def _rows_at(array: Tensor, places: Tensor) -> Tensor:
    padded, places = _with_spare_row(array, places)
    return padded.index_select(1, places)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    *arrays, ctx.mode, ctx.top_k = inputs
    ctx.save_for_backward(*arrays)


def _gradients(ctx: Any, doutput: Tensor) -> tuple[Tensor | None, ...]:
    token, weight, offsets, index, ks = ctx.saved_tensors
    dtoken = dweight = None
    if ctx.mode == "scatter":
        doutput = _rows_at(doutput, torch.where((ks >= 0) & (ks < ctx.top_k), index * ctx.top_k + ks, -1))
    if ctx.needs_input_grad[0]:
        dtoken = _forward(doutput, weight.mT, offsets, None, None, "none", 1)
        if ctx.mode == "gather":
            sums, places = _with_spare_row(torch.zeros_like(token), index)
            dtoken = sums.index_add(1, places, dtoken)[:, :-1]
    if ctx.needs_input_grad[1]:
        dweight = _weight_gradient(doutput, _rows_at(token, index) if ctx.mode == "gather" else token, offsets, weight)
    return dtoken, dweight, *[None] * 5


_forward.register_autograd(_gradients, setup_context=_save)
