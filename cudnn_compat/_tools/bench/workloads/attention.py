"""Attention on tensors that are stored as (batch, sequence, heads, head size)."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import accumulate
from random import Random
from typing import Any, Literal, Self

import numpy as np

from hipdnn_core import DataType

from .base import Declaration, Dims, Eager, Tensors, Workload, gradients, other_size, redrawn

_BSHD = (0, 2, 1, 3)
_SCALAR = (1, 1, 1, 1)
_SOFT_CAP = 2.0
"""Low enough that a missing cap fails the check."""
_MOST_SCORES = 1 << 27
"""In one piece of the expected result."""


@dataclass(frozen=True)
class Attention(Workload):
    """With one query it is decoding. With fewer queries than keys, a causal mask is aligned to the bottom right."""

    batch: int
    heads: int
    kv_heads: int
    queries: int
    keys: int
    head_size: int
    causal: bool = False
    value_size: int = 0
    """V's head size, if it is not Q's."""
    window: int = 0
    bias: Literal["head", "batch", None] = None
    """The one leading axis along which the bias differs."""
    padded: bool = False
    """The sequences have from half the keys to all of them."""
    dropout: float = 0
    soft_cap: bool = False
    saves_stats: bool = True

    remark = ""

    def __str__(self) -> str:
        keys = f"{self.keys // 2} to {self.keys}" if self.padded else str(self.keys)
        parts = [
            f"B {self.batch}, heads {self.heads}:{self.kv_heads}",
            f"S {keys}" if self.queries == self.keys else f"S {self.queries} x {keys}",
            f"D {self.head_size}" + f"/{self.value_size}" * bool(self.value_size),
            "causal" * self.causal,
            f"window {self.window}" * bool(self.window),
            f"a bias for each {self.bias}" * bool(self.bias),
            f"dropout {self.dropout}" * bool(self.dropout),
            "soft cap" * self.soft_cap,
        ]
        return ", ".join(filter(None, parts)) + self.remark

    @property
    def family(self) -> str:
        return "attention forward" if self.queries > 1 else "attention decode"

    @property
    def flops(self) -> int:
        return 2 * self.heads * (self.head_size + self._o[3]) * self._visible_scores()

    @property
    def noise(self) -> float:
        return float((self.dropout / (1 - self.dropout)) ** 0.5)

    def resized(self) -> Self:
        return replace(self, keys=other_size(self.keys), queries=other_size(self.queries) if self.queries > 1 else 1)

    def varied(self, random: Random) -> Self:
        keys, kv_heads = redrawn(random, self.keys, 64), redrawn(random, self.kv_heads)
        queries = keys if self.queries == self.keys else min(redrawn(random, self.queries), keys // 2)
        heads = kv_heads * self.heads // self.kv_heads
        return replace(
            self, batch=redrawn(random, self.batch), heads=heads, kv_heads=kv_heads, queries=queries, keys=keys
        )

    def declare(self, d: Declaration) -> None:
        has_stats = self.saves_stats and self.queries > 1
        o, stats = d.graph.sdpa(**self._qkv(d), generate_stats=has_stats, **self._options(d))
        d.output("o", o, self._o, _BSHD)
        if has_stats:
            d.output("stats", stats, self._stats, dtype=DataType.FLOAT)

    def complete(self, t: Tensors) -> None:
        if "seq_len_q" in t:
            t["seq_len_q"].fill_(self.queries)
            t["seq_len_kv"].view(-1).copy_(t["seq_len_kv"].new_tensor(self._key_lengths))

    def eager(self, t: Tensors) -> Eager:
        attend = self._eager_attention(t)
        return lambda: {"o": attend(t["q"], t["k"], t["v"])}

    def expected(self, t: Tensors) -> Tensors:
        """In float32, and without dropout."""
        import torch

        results = {
            name: t["q"].new_empty(dims, dtype=torch.float32) for name, dims in (("o", self._o), ("stats", self._stats))
        }
        for at, _, (q, k, v), mask in self._pieces(t):
            scores = self._scores(q, k, mask)
            results["o"][at], results["stats"][at] = self._weighted(scores, v), scores.logsumexp(-1, keepdim=True)
        return results

    @property
    def _o(self) -> Dims:
        return self.batch, self.heads, self.queries, self.value_size or self.head_size

    @property
    def _stats(self) -> Dims:
        return self.batch, self.heads, self.queries, 1

    @property
    def _key_lengths(self) -> list[int]:
        random = Random(0)
        return [random.randint(self.keys // 2, self.keys) if self.padded else self.keys for _ in range(self.batch)]

    def _dims(self, name: str) -> Dims:
        heads, length = (self.heads, self.queries) if name == "q" else (self.kv_heads, self.keys)
        return self.batch, heads, length, self._o[3] if name == "v" else self.head_size

    def _qkv(self, d: Declaration) -> dict[str, Any]:
        return {name: d.input(name, self._dims(name), _BSHD, self.arithmetic) for name in "qkv"}

    def _options(self, d: Declaration, has_lengths: bool = False) -> dict[str, Any]:
        causal = "use_causal_mask" if self.queries == self.keys else "use_causal_mask_bottom_right"
        options: dict[str, Any] = {"attn_scale": self.head_size**-0.5, causal: self.causal}
        if self.window:
            options["sliding_window_length"] = self.window
        if self.bias:
            leading = (1, self.heads) if self.bias == "head" else (self.batch, 1)
            options["bias"] = d.input("bias", (*leading, self.queries, self.keys))
        if self.padded or has_lengths:
            options["use_padding_mask"] = True
            for name in ("seq_len_q", "seq_len_kv"):
                options[name] = d.input(name, (self.batch, 1, 1, 1), dtype=DataType.INT32)
        if self.dropout:
            state = [d.input(name, _SCALAR, dtype=DataType.INT64) for name in ("seed", "offset")]
            options["dropout"] = (self.dropout, *state)
        if self.soft_cap:
            cap = d.scalar("cap", _SOFT_CAP)
            options["score_mod"] = lambda graph, s: graph.mul(a=graph.tanh(input=graph.div(a=s, b=cap)), b=cap)
        return options

    def _seen(self, length: int) -> tuple[np.ndarray, np.ndarray]:
        """For each query of a sequence with this many keys, the first key that it sees, and one past the last."""
        diagonal = np.arange(self.queries) + (0 if self.queries == self.keys else length - self.queries)
        end = np.minimum(diagonal + 1, length) if self.causal else np.full(self.queries, length)
        return np.maximum(diagonal + 1 - self.window, 0) if self.window else 0 * end, end

    def _visible_scores(self) -> int:
        return sum(int((end - first).sum()) for first, end in map(self._seen, self._key_lengths))

    def _mask(self, t: Tensors, entry: int) -> Any:
        """What is added to the scores of one batch entry, with the dims (heads or 1, queries, keys)."""
        import torch

        first, end = (torch.tensor(x, device=t["q"].device)[:, None] for x in self._seen(self._key_lengths[entry]))
        key = torch.arange(self.keys, device=t["q"].device)
        mask = torch.where((first <= key) & (key < end), 0.0, -torch.inf)[None]
        return mask + t["bias"][entry % len(t["bias"])] if self.bias else mask

    def _pieces(self, t: Tensors) -> Iterator[tuple[Any, Any, list[Any], Any]]:
        """The scores would not fit in memory. A piece is its index in Q and in K, float32 operands, and a mask."""
        group = self.heads // self.kv_heads
        step = max(_MOST_SCORES // (group * self.queries * self.keys), 1)
        for entry in range(self.batch):
            mask = self._mask(t, entry).expand(self.heads, -1, -1)
            for head in range(0, self.kv_heads, step):
                in_q, in_k = (entry, slice(head * group, (head + step) * group)), (entry, slice(head, head + step))
                yield in_q, in_k, [t["q"][in_q].float(), t["k"][in_k].float(), t["v"][in_k].float()], mask[in_q[1]]

    def _scores(self, q: Any, k: Any, mask: Any) -> Any:
        grouped = q.reshape(*k.shape[:-2], -1, self.head_size) @ k.mT
        scores = grouped.reshape(*q.shape[:-1], -1) * self.head_size**-0.5
        return (_SOFT_CAP * (scores / _SOFT_CAP).tanh() if self.soft_cap else scores) + mask

    @staticmethod
    def _weighted(scores: Any, v: Any) -> Any:
        grouped = scores.softmax(-1).reshape(*v.shape[:-2], -1, v.shape[-2]) @ v
        return grouped.reshape(*scores.shape[:-1], -1)

    def _eager_attention(self, t: Tensors) -> Any:
        """PyTorch's attention as a function of Q, K and V. Making its mask is not timed."""
        import torch
        from torch.nn.functional import scaled_dot_product_attention as sdpa

        group = self.heads // self.kv_heads
        if not (self.window or self.bias or self.padded or self.soft_cap or (self.causal and self.queries < self.keys)):
            return lambda q, k, v: sdpa(q, k, v, dropout_p=self.dropout, is_causal=self.causal, enable_gqa=group > 1)
        entries = self.batch if self.padded or self.bias == "batch" else 1
        mask = torch.stack([self._mask(t, entry).bfloat16() for entry in range(entries)])
        if self.soft_cap:
            return lambda q, k, v: self._weighted(self._scores(q, k, mask), v)

        def repeated(x: Any) -> Any:  # with a mask, PyTorch has no fused kernel for GQA
            return x.repeat_interleave(group, 1) if group > 1 else x

        return lambda q, k, v: sdpa(q, repeated(k), repeated(v), mask, self.dropout)


class AttentionBackward(Attention):
    family = "attention backward"
    remark = ", backward"

    @property
    def flops(self) -> int:
        return 2 * self.heads * (3 * self.head_size + 2 * self._o[3]) * self._visible_scores()

    def declare(self, d: Declaration) -> None:
        results = d.graph.sdpa_backward(
            **self._qkv(d),
            o=d.input("o", self._o, _BSHD),
            dO=d.input("do", self._o, _BSHD),
            stats=d.input("stats", self._stats, dtype=DataType.FLOAT),
            **self._options(d),
        )
        for name, gradient in zip("qkv", results, strict=True):
            d.output(f"d{name}", gradient, self._dims(name), _BSHD)

    def complete(self, t: Tensors) -> None:
        super().complete(t)
        for name, values in super().expected(t).items():
            t[name].copy_(values)

    def eager(self, t: Tensors) -> Eager:
        leaves = {f"d{name}": t[name].detach().requires_grad_() for name in "qkv"}
        return gradients(self._eager_attention(t)(*leaves.values()), leaves, t["do"])

    def expected(self, t: Tensors) -> Tensors:
        import torch

        results = {f"d{name}": torch.empty_like(t[name], dtype=torch.float32) for name in "qkv"}
        for in_q, in_k, operands, mask in self._pieces(t):
            q, k, v = (x.requires_grad_() for x in operands)
            o = self._weighted(self._scores(q, k, mask), v)
            dq, dk, dv = torch.autograd.grad(o, operands, t["do"][in_q].float())
            results["dq"][in_q], results["dk"][in_k], results["dv"][in_k] = dq, dk, dv
        return results

    def clear_undefined(self, t: Tensors) -> None:
        for entry, length in enumerate(self._key_lengths if self.padded else ()):
            t["dk"][entry, :, length:] = t["dv"][entry, :, length:] = 0


class Fp8Attention(Attention):
    arithmetic = DataType.FP8_E4M3
    remark = ", E4M3"

    _FACTORS = (("descale_q", 1), ("descale_k", 1), ("descale_v", 1), ("scale_s", 256), ("descale_s", 1 / 256))
    _SCALE_O = 32

    def declare(self, d: Declaration) -> None:
        factors = {name: d.input(name, _SCALAR, dtype=DataType.FLOAT) for name in (*dict(self._FACTORS), "scale_o")}
        o, _, *maxima = d.graph.sdpa_fp8(**self._qkv(d), **factors, generate_stats=False, **self._options(d))
        d.output("o", o, self._o, _BSHD, self.arithmetic)
        for name, tensor in zip(("amax_s", "amax_o"), maxima, strict=True):
            d.output(name, tensor, _SCALAR, dtype=DataType.FLOAT, precision=self.arithmetic)

    def complete(self, t: Tensors) -> None:
        for name, value in (*self._FACTORS, ("scale_o", self._SCALE_O)):
            t[name].fill_(value)

    def eager(self, t: Tensors) -> Eager:
        """In bfloat16, since PyTorch has no attention in fp8."""
        return super().eager({name: t[name].bfloat16() for name in "qkv"})

    def expected(self, t: Tensors) -> Tensors:
        import torch

        o = super().expected(t)["o"]
        weights = [self._scores(q, k, mask).softmax(-1).max() for _, _, (q, k, _), mask in self._pieces(t)]
        return {"o": o * self._SCALE_O, "amax_s": torch.stack(weights).max(), "amax_o": o.abs().max()}


class RaggedAttention(Attention):
    """Self-attention over packed sequences, whose lengths are spread evenly up to the longest."""

    remark = ", ragged"

    def declare(self, d: Declaration) -> None:
        tensors = self._qkv(d)
        o, _ = d.graph.sdpa(**tensors, generate_stats=False, **self._options(d, has_lengths=True))
        d.output("o", o, self._o, _BSHD)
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

        attend = self._eager_attention(t)
        sequences = [[part.transpose(0, 1)[None] for part in t[name].split(self._lengths)] for name in "qkv"]
        return lambda: {"o": torch.cat([attend(*qkv)[0].transpose(0, 1) for qkv in zip(*sequences)])}

    def expected(self, t: Tensors) -> Tensors:
        return self.eager(t)()

    @property
    def _lengths(self) -> list[int]:
        rising = [self.keys * place // self.batch - place % 5 for place in range(1, self.batch + 1)]
        return rising[::2] + rising[1::2]

    def _visible_scores(self) -> int:
        return sum(length * (length + 1) // 2 if self.causal else length**2 for length in self._lengths)


@dataclass(frozen=True)
class PagedAttention(Attention):
    """From caches whose pages lie in random order."""

    page: int = 64

    def __str__(self) -> str:
        return f"{super().__str__()}, pages of {self.page}"

    @property
    def bytes(self) -> int:
        unread_keys = self.batch * self.keys - sum(self._key_lengths)
        return super().bytes - 2 * unread_keys * self.kv_heads * self.head_size * self.arithmetic.bits // 8

    def declare(self, d: Declaration) -> None:
        pages = self.keys // self.page
        cache, table = (self.batch * pages, self.kv_heads, self.page, self.head_size), (self.batch, 1, pages, 1)
        o, _ = d.graph.sdpa(
            q=d.input("q", self._dims("q"), _BSHD),
            k=d.input("k", cache, _BSHD),
            v=d.input("v", cache, _BSHD),
            generate_stats=False,
            paged_attention_k_table=d.input("k_table", table, dtype=DataType.INT32),
            paged_attention_v_table=d.input("v_table", table, dtype=DataType.INT32),
            paged_attention_max_seq_len_kv=pages * self.page,
            **self._options(d, has_lengths=True),
        )
        d.output("o", o, self._o, _BSHD)

    def complete(self, t: Tensors) -> None:
        import torch

        super().complete(t)
        t["k_table"].view(-1).copy_(torch.randperm(t["k_table"].numel()))
        t["v_table"].copy_(t["k_table"])

    def eager(self, t: Tensors) -> Eager:
        attend = self._eager_attention(t)
        return lambda: {"o": attend(t["q"], self._gathered(t, "k"), self._gathered(t, "v"))}

    def expected(self, t: Tensors) -> Tensors:
        return super().expected(t | {name: self._gathered(t, name) for name in "kv"})

    def _gathered(self, t: Tensors, name: str) -> Any:
        pages = t[name].transpose(1, 2).index_select(0, t[f"{name}_table"].view(-1))
        return pages.reshape(self.batch, self.keys, self.kv_heads, self.head_size).transpose(1, 2)
