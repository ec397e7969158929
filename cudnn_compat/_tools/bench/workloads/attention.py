"""Attention on tensors that are stored as (batch, sequence, heads, head size)."""

from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any, Self

from hipdnn_core import DataType

from .base import Declaration, Dims, Eager, Tensors, Workload, gradients, other_size

_BSHD = (0, 2, 1, 3)
_PAGE = 64


@dataclass(frozen=True)
class Attention(Workload):
    """With one query it is decoding. With more it is training's forward pass, which saves the statistics."""

    batch: int
    heads: int
    kv_heads: int
    queries: int
    keys: int
    head_size: int
    causal: bool = False

    remark = ""

    def __str__(self) -> str:
        lengths = self.keys if self.queries == self.keys else f"{self.queries} x {self.keys}"
        sizes = f"B {self.batch}, heads {self.heads}:{self.kv_heads}, S {lengths}, D {self.head_size}"
        return sizes + ", causal" * self.causal + self.remark

    @property
    def family(self) -> str:
        return "attention forward" if self.queries > 1 else "attention decode"

    @property
    def flops(self) -> int:
        return 4 * self.heads * self.head_size * self._visible_scores()

    def resized(self) -> Self:
        return replace(self, keys=other_size(self.keys), queries=other_size(self.queries) if self.queries > 1 else 1)

    def declare(self, d: Declaration) -> None:
        o, stats = d.graph.sdpa(**self._qkv(d), generate_stats=self.queries > 1, **self._options)
        d.output("o", o, self._q, _BSHD)
        if self.queries > 1:
            d.output("stats", stats, self._stats, dtype=DataType.FLOAT)

    def eager(self, t: Tensors) -> Eager:
        return lambda: {"o": self._attend(t["q"], t["k"], t["v"])}

    def expected(self, t: Tensors) -> Tensors:
        is_saved = "stats" in self.declared().outputs
        return self.eager(t)() | ({"stats": self._log_sum_exp(t["q"], t["k"])} if is_saved else {})

    @property
    def _q(self) -> Dims:
        return self.batch, self.heads, self.queries, self.head_size

    @property
    def _kv(self) -> Dims:
        return self.batch, self.kv_heads, self.keys, self.head_size

    @property
    def _stats(self) -> Dims:
        return self.batch, self.heads, self.queries, 1

    @property
    def _options(self) -> dict[str, Any]:
        return {"attn_scale": self.head_size**-0.5, "use_causal_mask": self.causal}

    def _visible_scores(self) -> int:
        return (
            self.batch * self.queries * (self.keys + 1) // 2 if self.causal else self.batch * self.queries * self.keys
        )

    def _qkv(self, d: Declaration) -> dict[str, Any]:
        return {name: d.input(name, self._q if name == "q" else self._kv, _BSHD) for name in "qkv"}

    def _padding(self, d: Declaration) -> dict[str, Any]:
        names = "seq_len_q", "seq_len_kv"
        return {"use_padding_mask": True} | {n: d.input(n, (self.batch, 1, 1, 1), dtype=DataType.INT32) for n in names}

    def _attend(self, q: Any, k: Any, v: Any) -> Any:
        from torch.nn.functional import scaled_dot_product_attention

        return scaled_dot_product_attention(q, k, v, is_causal=self.causal, enable_gqa=self.heads != self.kv_heads)

    def _log_sum_exp(self, q: Any, k: Any) -> Any:
        """One group of heads at a time, because all the scores would not fit in memory."""
        import torch

        hidden = torch.ones(self.queries, self.keys, dtype=torch.bool, device=q.device).triu(1) & self.causal
        parts = []
        for queries, keys in zip(q, k):
            for group, shared in zip(queries.chunk(self.kv_heads), keys):
                scores = group.float() @ shared.float().T * self.head_size**-0.5
                parts.append(scores.masked_fill_(hidden, -torch.inf).logsumexp(-1))
        return torch.cat(parts).reshape(self._stats)


class AttentionBackward(Attention):
    family = "attention backward"
    remark = ", backward"

    @property
    def flops(self) -> int:
        return super().flops * 5 // 2

    def declare(self, d: Declaration) -> None:
        dq, dk, dv = d.graph.sdpa_backward(
            **self._qkv(d),
            o=d.input("o", self._q, _BSHD),
            dO=d.input("do", self._q, _BSHD),
            stats=d.input("stats", self._stats, dtype=DataType.FLOAT),
            **self._options,
        )
        d.output("dq", dq, self._q, _BSHD)
        d.output("dk", dk, self._kv, _BSHD)
        d.output("dv", dv, self._kv, _BSHD)

    def complete(self, t: Tensors) -> None:
        t["o"].copy_(self._attend(t["q"], t["k"], t["v"]))
        t["stats"].copy_(self._log_sum_exp(t["q"], t["k"]))

    def eager(self, t: Tensors) -> Eager:
        leaves = {f"d{name}": t[name].detach().requires_grad_() for name in "qkv"}
        return gradients(self._attend(*leaves.values()), leaves, t["do"])


class RaggedAttention(Attention):
    """Self-attention over packed sequences, whose lengths are spread evenly up to the longest."""

    remark = ", ragged"

    def declare(self, d: Declaration) -> None:
        tensors = self._qkv(d)
        o, _ = d.graph.sdpa(**tensors, generate_stats=False, **self._padding(d), **self._options)
        d.output("o", o, self._q, _BSHD)
        for name, tensor in (tensors | {"o": o}).items():
            tensor.set_ragged_offset(d.input(f"{name}_offsets", (self.batch + 1, 1, 1, 1), dtype=DataType.INT64))
            d.hold_as(name, (sum(self._lengths), self.heads if name in "qo" else self.kv_heads, self.head_size))

    def complete(self, t: Tensors) -> None:
        starts = [0, *accumulate(self._lengths)]
        values = {f"{name}_offsets": [start * t[name].stride(0) for start in starts] for name in "qkvo"}
        for name, numbers in (values | {"seq_len_q": self._lengths, "seq_len_kv": self._lengths}).items():
            t[name].view(-1).copy_(t[name].new_tensor(numbers))

    def eager(self, t: Tensors) -> Eager:
        import torch

        sequences = [[part.transpose(0, 1)[None] for part in t[name].split(self._lengths)] for name in "qkv"]
        return lambda: {"o": torch.cat([self._attend(*qkv)[0].transpose(0, 1) for qkv in zip(*sequences)])}

    @property
    def _lengths(self) -> list[int]:
        rising = [self.keys * place // self.batch - place % 5 for place in range(1, self.batch + 1)]
        return rising[::2] + rising[1::2]

    def _visible_scores(self) -> int:
        return sum(length * (length + 1) // 2 if self.causal else length**2 for length in self._lengths)


class PagedAttention(Attention):
    """Decoding from full caches whose pages lie in random order."""

    remark = f", pages of {_PAGE}"

    def declare(self, d: Declaration) -> None:
        pages = self.keys // _PAGE
        cache, table = (self.batch * pages, self.kv_heads, _PAGE, self.head_size), (self.batch, 1, pages, 1)
        o, _ = d.graph.sdpa(
            q=d.input("q", self._q, _BSHD),
            k=d.input("k", cache, _BSHD),
            v=d.input("v", cache, _BSHD),
            generate_stats=False,
            paged_attention_k_table=d.input("k_table", table, dtype=DataType.INT32),
            paged_attention_v_table=d.input("v_table", table, dtype=DataType.INT32),
            paged_attention_max_seq_len_kv=pages * _PAGE,
            **self._padding(d),
            **self._options,
        )
        d.output("o", o, self._q, _BSHD)

    def complete(self, t: Tensors) -> None:
        import torch

        t["k_table"].view(-1).copy_(torch.randperm(t["k_table"].numel()))
        t["v_table"].copy_(t["k_table"])
        t["seq_len_q"].fill_(self.queries)
        t["seq_len_kv"].fill_(self.keys)

    def eager(self, t: Tensors) -> Eager:
        def gathered(name: str) -> Any:
            pages = t[name].transpose(1, 2).index_select(0, t[f"{name}_table"].view(-1))
            return pages.reshape(self.batch, self.keys, self.kv_heads, self.head_size).transpose(1, 2)

        return lambda: {"o": self._attend(t["q"], gathered("k"), gathered("v"))}
