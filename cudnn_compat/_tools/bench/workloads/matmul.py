"""Matrix products. By default B is column-major, as a linear layer's weight is."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from random import Random
from typing import Any, Literal, Self

from hipdnn_core import DataType

from .base import BF16, Declaration, Eager, Tensors, Workload, other_size, redrawn

_ORDERS = {"row": (0, 1, 2), "column": (0, 2, 1)}


@dataclass(frozen=True)
class Matmul(Workload):
    m: int
    n: int
    k: int
    batch: int = 1
    a_major: Literal["row", "column"] = "row"
    b_major: Literal["row", "column"] = "column"

    family = "matmul"
    remark = ""

    def __str__(self) -> str:
        layouts = ", A column-major" * (self.a_major == "column") + ", B row-major" * (self.b_major == "row")
        return f"{f'batch {self.batch}, ' * (self.batch > 1)}M {self.m}, N {self.n}, K {self.k}{layouts}{self.remark}"

    @property
    def flops(self) -> int:
        return 2 * self.batch * self.m * self.n * self.k

    def resized(self) -> Self:
        return replace(self, m=other_size(self.m))

    def varied(self, random: Random) -> Self:
        return replace(
            self, m=redrawn(random, self.m, 16), n=redrawn(random, self.n, 128), k=redrawn(random, self.k, 128)
        )

    def declare(self, d: Declaration) -> None:
        self._result(d, self._product(d, self._left(d), "b"))

    def eager(self, t: Tensors) -> Eager:
        a, b = t["a"].squeeze(0), t["b"].squeeze(0)
        return lambda: {"c": a @ b}

    def _left(self, d: Declaration) -> Any:
        return d.input("a", (self.batch, self.m, self.k), _ORDERS[self.a_major], self.arithmetic)

    def _product(self, d: Declaration, a: Any, name: str) -> Any:
        spread = 1 if self.arithmetic is DataType.FP8_E4M3 else self.k**-0.5
        b = d.input(name, (self.batch, self.k, self.n), _ORDERS[self.b_major], self.arithmetic, spread)
        return d.graph.matmul(A=a, B=b)

    def _biased(self, d: Declaration) -> Any:
        return d.graph.bias(input=self._product(d, self._left(d), "b"), bias=d.input("bias", (1, 1, self.n)))

    def _result(self, d: Declaration, tensor: Any, name: str = "c") -> None:
        d.output(name, tensor, (self.batch, self.m, self.n))


class BiasGelu(Matmul):
    remark = "; bias, GELU"

    def declare(self, d: Declaration) -> None:
        self._result(d, d.graph.gelu_approx_tanh(input=self._biased(d)))

    def eager(self, t: Tensors) -> Eager:
        from torch.nn.functional import gelu, linear

        a, weight, bias = t["a"][0], t["b"][0].T, t["bias"].flatten()
        return lambda: {"c": gelu(linear(a, weight, bias), approximate="tanh")}


class Residual(Matmul):
    remark = "; bias, residual"

    def declare(self, d: Declaration) -> None:
        self._result(d, d.graph.add(a=self._biased(d), b=d.input("residual", (self.batch, self.m, self.n))))

    def eager(self, t: Tensors) -> Eager:
        return lambda: {"c": t["bias"][0].addmm(t["a"][0], t["b"][0]) + t["residual"][0]}


class GeluAux(Matmul):
    remark = "; bias, GELU, stores both"

    def declare(self, d: Declaration) -> None:
        self._result(d, biased := self._biased(d), "aux")
        self._result(d, d.graph.gelu_approx_tanh(input=biased))

    def eager(self, t: Tensors) -> Eager:
        from torch.nn.functional import gelu

        return lambda: {"aux": (aux := t["bias"][0].addmm(t["a"][0], t["b"][0])), "c": gelu(aux, approximate="tanh")}


class GeluBackward(Matmul):
    remark = "; GELU backward, and its column sums"

    def declare(self, d: Declaration) -> None:
        self._declare(d, sums_stored=True)

    def forms(self) -> Sequence[Sequence[Callable[[Declaration], None]]]:
        return [[self.declare], [partial(self._declare, sums_stored=False)]]

    def eager(self, t: Tensors) -> Eager:
        import torch

        def run() -> Tensors:
            c = torch.ops.aten.gelu_backward(t["a"][0] @ t["b"][0], t["aux"][0], approximate="tanh")
            return {"c": c, "dbias": c.sum(0, dtype=torch.float32)}

        return run

    def _declare(self, d: Declaration, sums_stored: bool) -> None:
        """The sums are of the stored gradient, or of a virtual one that is then copied."""
        product = self._product(d, self._left(d), "b")
        gradient = d.graph.gelu_approx_tanh_backward(loss=product, input=d.input("aux", (self.batch, self.m, self.n)))
        self._result(d, gradient if sums_stored else d.graph.identity(input=gradient))
        sums = d.graph.reduction(input=gradient, mode=d.cudnn.reduction_mode.ADD)
        d.output("dbias", sums, (self.batch, 1, self.n), dtype=DataType.FLOAT, precision=BF16)


class WeightOnly(Matmul):
    remark = "; INT8 B, cast to bfloat16"

    def declare(self, d: Declaration) -> None:
        b = d.graph.identity(input=d.input("b", (self.batch, self.k, self.n), _ORDERS[self.b_major], DataType.INT8))
        b.set_data_type(d.type(BF16))
        self._result(d, d.graph.matmul(A=self._left(d), B=b))

    def complete(self, t: Tensors) -> None:
        t["b"].random_(-128, 128)

    def eager(self, t: Tensors) -> Eager:
        return lambda: {"c": t["a"][0] @ t["b"][0].bfloat16()}


class FloatMatmul(Matmul):
    arithmetic = DataType.FLOAT
    remark = "; FLOAT"

    def expected(self, t: Tensors) -> Tensors:
        return {"c": t["a"].double() @ t["b"].double()}

    def _result(self, d: Declaration, tensor: Any, name: str = "c") -> None:
        d.output(name, tensor, (self.batch, self.m, self.n), dtype=self.arithmetic)


class Swiglu(Matmul):
    remark = "; swish(A W1) * (A W2)"

    @property
    def flops(self) -> int:
        return 2 * super().flops

    def declare(self, d: Declaration) -> None:
        a = self._left(d)
        gate, up = self._product(d, a, "w1"), self._product(d, a, "w2")
        self._result(d, d.graph.mul(a=up, b=d.graph.swish(input=gate)))

    def forms(self) -> Sequence[Sequence[Callable[[Declaration], None]]]:
        return [[self.declare], [self._declare_gate, self._declare_gated]]

    def eager(self, t: Tensors) -> Eager:
        from torch.nn.functional import silu

        a, w1, w2 = t["a"][0], t["w1"][0], t["w2"][0]
        return lambda: {"c": silu(a @ w1) * (a @ w2)}

    def _declare_gate(self, d: Declaration) -> None:
        self._result(d, d.graph.swish(input=self._product(d, self._left(d), "w1")), "gate")

    def _declare_gated(self, d: Declaration) -> None:
        up = self._product(d, self._left(d), "w2")
        self._result(d, d.graph.mul(a=up, b=d.input("gate", (self.batch, self.m, self.n))))


class Fp8Matmul(Matmul):
    arithmetic = DataType.FP8_E4M3
    remark = "; E4M3 with two scales"

    def declare(self, d: Declaration) -> None:
        product = self._product(d, self._left(d), "b")
        for name in ("a_scale", "b_scale"):
            product = d.graph.mul(a=product, b=d.input(name, (1, 1, 1), dtype=DataType.FLOAT))
        self._result(d, product)

    def complete(self, t: Tensors) -> None:
        t["a_scale"].fill_(0.5)
        t["b_scale"].fill_(self.k**-0.5)

    def eager(self, t: Tensors) -> Eager:
        import torch

        operands = t["a"][0], t["b"][0], t["a_scale"].reshape(()), t["b_scale"].reshape(())
        return lambda: {"c": torch._scaled_mm(*operands, out_dtype=torch.bfloat16)}

    def expected(self, t: Tensors) -> Tensors:
        """In a wider type, since PyTorch multiplies fp8 only on some cards."""
        return {"c": (t["a"].bfloat16() @ t["b"].bfloat16()).float() * t["a_scale"] * t["b_scale"]}
