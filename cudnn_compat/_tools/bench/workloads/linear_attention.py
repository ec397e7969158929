"""Linear attention on packed sequences. Its peer is fla-core, since cuDNN's own kernels need a Blackwell card."""

from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any, Self

from hipdnn_core import DataType

from .base import BF16, Declaration, Eager, Tensors, Workload, other_size

_DIFFERENTIATED = {"q": "dq", "k": "dk", "v": "dv", "g": "dg", "beta": "dbeta", "initial_state": "d_initial_state"}
_EAGER_CHUNK = 32


@dataclass(frozen=True)
class LinearAttention(Workload):
    """With q and k normalized in the kernel, and FLOAT states that come in and go out."""

    op: str
    """gdn or kda."""
    lengths: tuple[int, ...]
    key_heads: int = 32
    heads: int = 32
    size: int = 128
    with_backward: bool = False

    family = "linear attention"
    peer = "fla-core"

    def __str__(self) -> str:
        lengths = f"{len(self.lengths)} x {self.lengths[0]}" if self._is_dense else f"{sum(self.lengths)} ragged"
        passes = "forward and backward" if self.with_backward else "forward"
        return f"{self.op} {passes}, {lengths} tokens, heads {self.key_heads}:{self.heads}, size {self.size}"

    @property
    def flops(self) -> int:
        """A token reads the state for the erase and for the output, and writes it."""
        return 6 * sum(self.lengths) * self.heads * self.size**2 * (3 if self.with_backward else 1)

    def resized(self) -> Self:
        return replace(self, lengths=self.lengths[:1] * other_size(len(self.lengths)))

    def declare(self, d: Declaration) -> None:
        keys, values = ((sum(self.lengths), heads, self.size) for heads in (self.key_heads, self.heads))
        states = len(self.lengths), self.heads, self.size, self.size
        operands = {
            "q": (keys, BF16),
            "k": (keys, BF16),
            "v": (values, BF16),
            "g": (values if self.op == "kda" else values[:2], DataType.FLOAT),
            "beta": (values[:2], BF16),
            "initial_state": (states, DataType.FLOAT),
        }
        inputs = {name: d.input(name, dims, dtype=dtype) for name, (dims, dtype) in operands.items()}
        inputs["cu_seqlens"] = d.input("cu_seqlens", (len(self.lengths) + 1,), dtype=DataType.INT32)
        o, final_state, *_ = getattr(d.graph, self.op)(**inputs, output_final_state=True, use_qk_l2norm=True)
        d.output("o", o, values)
        d.output("final_state", final_state, states, dtype=DataType.FLOAT, precision=BF16)
        if self.with_backward:
            gradients = getattr(d.graph, f"{self.op}_bwd")(**inputs, dO=d.input("do", values), use_qk_l2norm=True)
            for (name, (dims, dtype)), gradient in zip(operands.items(), gradients):
                d.output(_DIFFERENTIATED[name], gradient, dims, dtype=dtype, precision=BF16)

    def complete(self, t: Tensors) -> None:
        t["cu_seqlens"].copy_(t["cu_seqlens"].new_tensor([0, *accumulate(self.lengths)]))
        t["g"].sigmoid_().log_().div_(16)
        t["beta"].sigmoid_()

    def eager(self, t: Tensors) -> Eager:
        return self._with_gradients(self._chunked, t)

    def on_peer(self, t: Tensors) -> Eager:
        from fla.ops import gated_delta_rule, kda

        function = kda.chunk_kda if self.op == "kda" else gated_delta_rule.chunk_gated_delta_rule
        if max(self.lengths) == 1 and not self.with_backward:
            function = (
                kda.fused_recurrent_kda if self.op == "kda" else gated_delta_rule.fused_recurrent_gated_delta_rule
            )
        # It is given a batch where the lengths allow that, and its states in its own order, K before V.
        batch, offsets = (len(self.lengths), None) if self._is_dense else (1, t["cu_seqlens"].long())

        def forward(initial_state: Any, **tokens: Any) -> tuple[Any, Any]:
            o, final_state = function(
                **{name: rows.unflatten(0, (batch, -1)) for name, rows in tokens.items()},
                initial_state=initial_state.mT,
                output_final_state=True,
                use_qk_l2norm_in_kernel=True,
                cu_seqlens=offsets,
            )
            return o.flatten(0, 1), final_state.mT

        return self._with_gradients(forward, t | {"initial_state": t["initial_state"].mT.contiguous().mT})

    @property
    def _is_dense(self) -> bool:
        return len(set(self.lengths)) == 1

    def _with_gradients(self, forward: Any, t: Tensors) -> Eager:
        import torch

        leaves = {name: t[name].detach().requires_grad_(self.with_backward) for name in _DIFFERENTIATED}

        def run() -> Tensors:
            o, final_state = forward(**leaves)
            gradients = torch.autograd.grad(o, list(leaves.values()), t["do"]) if self.with_backward else ()
            return {
                "o": o.detach(),
                "final_state": final_state.detach(),
                **dict(zip(_DIFFERENTIATED.values(), gradients)),
            }

        return run

    def _chunked(self, q: Any, k: Any, v: Any, g: Any, beta: Any, initial_state: Any) -> tuple[Any, Any]:
        """In float32, with the heads first. A step for each token would take minutes and all memory."""
        import torch

        q, k = (torch.nn.functional.normalize(x.float(), dim=-1) for x in (q, k))
        q, k = (x.repeat_interleave(self.heads // self.key_heads, 1) for x in (q * self.size**-0.5, k))
        rows = [x.float().reshape(len(x), self.heads, -1).transpose(0, 1) for x in (q, k, v, g, beta)]
        outputs, states = [], []
        for state, *sequence in zip(initial_state, *(x.split(self.lengths, 1) for x in rows)):
            for q, k, v, g, beta in zip(*(x.split(_EAGER_CHUNK, 1) for x in sequence)):
                running = g.cumsum(1)
                decayed_k = (running[:, :, None] - running[:, None]).clamp(max=0).exp() * k[:, None]
                erases, scores = (torch.einsum("hik,hijk->hij", x, decayed_k).tril() for x in (beta * k, q))
                written = beta * (v - (k * running.exp()) @ state.mT)
                updates = torch.linalg.solve_triangular(erases, written, upper=False, unitriangular=True)
                outputs.append((q * running.exp()) @ state.mT + scores @ updates)
                state = state * running[:, -1:].exp() + updates.mT @ (k * (running[:, -1:] - running).exp())
            states.append(state)
        return torch.cat(outputs, 1).transpose(0, 1), torch.stack(states)


_RAGGED = 1500, 37, 2900, 640, 1, 2114, 1000

LINEAR: dict[str, Workload] = {
    "linear/gdn": LinearAttention("gdn", (8192,), 16),
    "linear/gdn_ragged": LinearAttention("gdn", _RAGGED, 16),
    "linear/gdn_training": LinearAttention("gdn", (4096,) * 2, 16, with_backward=True),
    "linear/gdn_decode": LinearAttention("gdn", (1,) * 256, 16),
    "linear/kda": LinearAttention("kda", (8192,)),
    "linear/kda_training": LinearAttention("kda", _RAGGED, with_backward=True),
}
"""The layers of Qwen3-Next and of Kimi Linear."""
