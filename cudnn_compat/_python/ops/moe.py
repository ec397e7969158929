"""The mixture-of-experts methods of `pygraph`."""

from ..enums import data_type, moe_grouped_matmul_mode
from ..tensors import TypeLike, tensor
from .base import OpFamily, OutDims, also_in_order, at, renamed


class MoeOps(OpFamily):
    @also_in_order("token weight first_token_offset token_index token_ks mode top_k", when=at(6, int))
    def moe_grouped_matmul(
        self,
        token: tensor,
        weight: tensor,
        first_token_offset: tensor,
        token_index: tensor | None = None,
        token_ks: tensor | None = None,
        mode: moe_grouped_matmul_mode = moe_grouped_matmul_mode.NONE,
        compute_data_type: TypeLike = data_type.FLOAT,
        top_k: int = 0,
        name: str = "",
        top_k_scores: tensor | None = None,
        *,
        out_dims: OutDims = None,
    ) -> tensor:
        """Multiply each group of rows of `token` (1, M, K) by its expert's matrix of `weight` (E, K, N).

        Group g starts at row `first_token_offset[g]` and belongs to expert g % E. GATHER reads row r from
        `token_index[r]`; SCATTER writes it to `token_index[r] * top_k + token_ks[r]`; COMBINE then sums each token's
        rows, weighted by `top_k_scores` (1, tokens, top_k).
        """
        outputs = self._add(
            "moe_grouped_matmul",
            name,
            compute_data_type,
            out_dims=out_dims,
            token=token,
            weight=weight,
            first_token_offset=first_token_offset,
            token_index=token_index,
            token_ks=token_ks,
            top_k_scores=top_k_scores,
            mode=mode,
            top_k=top_k,
        )
        return renamed(outputs["output"], "Output")

    def moe_grouped_matmul_bwd(
        self,
        doutput: tensor,
        token: tensor,
        first_token_offset: tensor,
        compute_data_type: TypeLike = data_type.FLOAT,
        name: str = "",
        *,
        out_dims: OutDims = None,
    ) -> tensor:
        """The gradient (E, K, N) of the weights, from `doutput` (1, M, N) and `token` (1, M, K)."""
        outputs = self._add(
            "moe_grouped_matmul_bwd",
            name,
            compute_data_type,
            out_dims=out_dims,
            doutput=doutput,
            token=token,
            first_token_offset=first_token_offset,
        )
        return renamed(outputs["dweight"], "DWeight")
