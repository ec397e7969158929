"""The pointwise methods of `pygraph`. Operands broadcast as in NumPy."""

from typing import Any

from hipdnn_core import PointwiseMode as Mode

from ..tensors import NOT_SET, TypeLike, tensor
from .base import OpFamily, also_in_order, at


class PointwiseOps(OpFamily):
    def _pointwise(self, mode: Mode, compute_type: TypeLike, name: str, *operands: tensor, **options: Any) -> tensor:
        arguments: dict[str, Any] = dict(zip(("in_0", "in_1", "in_2"), operands), operation=mode, **options)
        return self._add("pointwise", name, compute_type, **arguments)["out_0"]

    def add(self, a: tensor, b: tensor, compute_data_type: TypeLike = NOT_SET, name: str = "") -> tensor:
        """a + b."""
        return self._pointwise(Mode.ADD, compute_data_type, name, a, b)

    def bias(self, input: tensor, bias: tensor, compute_data_type: TypeLike = NOT_SET, name: str = "") -> tensor:
        """input + bias."""
        return self._pointwise(Mode.ADD, compute_data_type, name, input, bias)

    def mul(self, a: tensor, b: tensor, compute_data_type: TypeLike = NOT_SET, name: str = "") -> tensor:
        """a * b."""
        return self._pointwise(Mode.MUL, compute_data_type, name, a, b)

    def scale(self, input: tensor, scale: tensor, compute_data_type: TypeLike = NOT_SET, name: str = "") -> tensor:
        """input * scale."""
        return self._pointwise(Mode.MUL, compute_data_type, name, input, scale)

    def sqrt(self, input: tensor, compute_data_type: TypeLike = NOT_SET, name: str = "") -> tensor:
        """The square root."""
        return self._pointwise(Mode.SQRT, compute_data_type, name, input)

    def max(self, input0: tensor, input1: tensor, compute_data_type: TypeLike = NOT_SET, name: str = "") -> tensor:
        """The larger of the two."""
        return self._pointwise(Mode.MAX, compute_data_type, name, input0, input1)

    def min(self, input0: tensor, input1: tensor, compute_data_type: TypeLike = NOT_SET, name: str = "") -> tensor:
        """The smaller of the two."""
        return self._pointwise(Mode.MIN, compute_data_type, name, input0, input1)

    @also_in_order("input axis name compute_data_type", when=at(2, str))
    def gen_index(self, input: tensor, axis: int, compute_data_type: TypeLike = NOT_SET, name: str = "") -> tensor:
        """Each element's index along an axis of the input."""
        return self._pointwise(Mode.GEN_INDEX, compute_data_type, name, input, axis=axis)

    @also_in_order("input negative_slope lower_clip upper_clip name compute_data_type", when=at(4, str))
    def relu(
        self,
        input: tensor,
        negative_slope: float | None = None,
        lower_clip: float | None = None,
        upper_clip: float | None = None,
        compute_data_type: TypeLike = NOT_SET,
        name: str = "",
    ) -> tensor:
        """The input clipped to [lower_clip, upper_clip], going on with `negative_slope` below the lower end."""
        return self._pointwise(
            Mode.RELU_FWD,
            compute_data_type,
            name,
            input,
            relu_lower_clip_slope=negative_slope,
            relu_lower_clip=lower_clip,
            relu_upper_clip=upper_clip,
        )

    @also_in_order("input negative_slope name compute_data_type", when=at(2, str))
    def leaky_relu(
        self, input: tensor, negative_slope: float, compute_data_type: TypeLike = NOT_SET, name: str = ""
    ) -> tensor:
        """The input where it is positive, else input * negative_slope."""
        return self._pointwise(Mode.RELU_FWD, compute_data_type, name, input, relu_lower_clip_slope=negative_slope)

    def tanh(self, input: tensor, compute_data_type: TypeLike = NOT_SET, name: str = "") -> tensor:
        """The hyperbolic tangent."""
        return self._pointwise(Mode.TANH_FWD, compute_data_type, name, input)

    def elu(self, input: tensor, compute_data_type: TypeLike = NOT_SET, name: str = "") -> tensor:
        """The input where it is positive, else exp(input) - 1."""
        return self._pointwise(Mode.ELU_FWD, compute_data_type, name, input)

    def gelu(self, input: tensor, compute_data_type: TypeLike = NOT_SET, name: str = "") -> tensor:
        """The input times its normal CDF."""
        return self._pointwise(Mode.GELU_FWD, compute_data_type, name, input)

    def sigmoid(self, input: tensor, compute_data_type: TypeLike = NOT_SET, name: str = "") -> tensor:
        """1 / (1 + exp(-input))."""
        return self._pointwise(Mode.SIGMOID_FWD, compute_data_type, name, input)

    @also_in_order("input swish_beta name compute_data_type", when=at(2, str))
    def swish(
        self, input: tensor, swish_beta: float | None = None, compute_data_type: TypeLike = NOT_SET, name: str = ""
    ) -> tensor:
        """input * sigmoid(swish_beta * input)."""
        return self._pointwise(Mode.SWISH_FWD, compute_data_type, name, input, swish_beta=swish_beta)

    def softplus(self, input: tensor, compute_data_type: TypeLike = NOT_SET, name: str = "") -> tensor:
        """log(1 + exp(input))."""
        return self._pointwise(Mode.SOFTPLUS_FWD, compute_data_type, name, input)

    def gelu_approx_tanh(self, input: tensor, compute_data_type: TypeLike = NOT_SET, name: str = "") -> tensor:
        """GELU with the CDF approximated by a tanh."""
        return self._pointwise(Mode.GELU_APPROX_TANH_FWD, compute_data_type, name, input)

    @also_in_order("loss input negative_slope lower_clip upper_clip name compute_data_type", when=at(5, str))
    def relu_backward(
        self,
        loss: tensor,
        input: tensor,
        negative_slope: float | None = None,
        lower_clip: float | None = None,
        upper_clip: float | None = None,
        compute_data_type: TypeLike = NOT_SET,
        name: str = "",
    ) -> tensor:
        """The gradient of `relu` at its input."""
        return self._pointwise(
            Mode.RELU_BWD,
            compute_data_type,
            name,
            loss,
            input,
            relu_lower_clip_slope=negative_slope,
            relu_lower_clip=lower_clip,
            relu_upper_clip=upper_clip,
            relu_excludes_upper_clip=None if upper_clip is None else True,
        )

    @also_in_order("loss input negative_slope name compute_data_type", when=at(3, str))
    def leaky_relu_backward(
        self, loss: tensor, input: tensor, negative_slope: float, compute_data_type: TypeLike = NOT_SET, name: str = ""
    ) -> tensor:
        """The gradient of `leaky_relu` at its input."""
        return self._pointwise(
            Mode.RELU_BWD, compute_data_type, name, loss, input, relu_lower_clip_slope=negative_slope
        )

    def tanh_backward(
        self, loss: tensor, input: tensor, compute_data_type: TypeLike = NOT_SET, name: str = ""
    ) -> tensor:
        """The gradient of `tanh` at its input."""
        return self._pointwise(Mode.TANH_BWD, compute_data_type, name, loss, input)

    def sigmoid_backward(
        self, loss: tensor, input: tensor, compute_data_type: TypeLike = NOT_SET, name: str = ""
    ) -> tensor:
        """The gradient of `sigmoid` at its input."""
        return self._pointwise(Mode.SIGMOID_BWD, compute_data_type, name, loss, input)

    def elu_backward(
        self, loss: tensor, input: tensor, compute_data_type: TypeLike = NOT_SET, name: str = ""
    ) -> tensor:
        """The gradient of `elu` at its input."""
        return self._pointwise(Mode.ELU_BWD, compute_data_type, name, loss, input)

    def gelu_backward(
        self, loss: tensor, input: tensor, compute_data_type: TypeLike = NOT_SET, name: str = ""
    ) -> tensor:
        """The gradient of `gelu` at its input."""
        return self._pointwise(Mode.GELU_BWD, compute_data_type, name, loss, input)

    def softplus_backward(
        self, loss: tensor, input: tensor, compute_data_type: TypeLike = NOT_SET, name: str = ""
    ) -> tensor:
        """The gradient of `softplus` at its input."""
        return self._pointwise(Mode.SOFTPLUS_BWD, compute_data_type, name, loss, input)

    @also_in_order(
        "loss input swish_beta name compute_data_type",
        when=lambda *given: at(2, int, float)(*given) or at(3, str)(*given),
    )
    def swish_backward(
        self,
        loss: tensor,
        input: tensor,
        compute_data_type: TypeLike = NOT_SET,
        swish_beta: float | None = None,
        name: str = "",
    ) -> tensor:
        """The gradient of `swish` at its input."""
        return self._pointwise(Mode.SWISH_BWD, compute_data_type, name, loss, input, swish_beta=swish_beta)

    def gelu_approx_tanh_backward(
        self, loss: tensor, input: tensor, compute_data_type: TypeLike = NOT_SET, name: str = ""
    ) -> tensor:
        """The gradient of `gelu_approx_tanh` at its input."""
        return self._pointwise(Mode.GELU_APPROX_TANH_BWD, compute_data_type, name, loss, input)

    def erf(self, input: tensor, compute_data_type: TypeLike = NOT_SET, name: str = "") -> tensor:
        """The error function."""
        return self._pointwise(Mode.ERF, compute_data_type, name, input)

    def identity(self, input: tensor, compute_data_type: TypeLike = NOT_SET, name: str = "") -> tensor:
        """The input, in the output's type and layout."""
        return self._pointwise(Mode.IDENTITY, compute_data_type, name, input)

    def exp(self, input: tensor, compute_data_type: TypeLike = NOT_SET, name: str = "") -> tensor:
        """e to the power of the input."""
        return self._pointwise(Mode.EXP, compute_data_type, name, input)

    def log(self, input: tensor, compute_data_type: TypeLike = NOT_SET, name: str = "") -> tensor:
        """The natural logarithm."""
        return self._pointwise(Mode.LOG, compute_data_type, name, input)

    def neg(self, input: tensor, compute_data_type: TypeLike = NOT_SET, name: str = "") -> tensor:
        """-input."""
        return self._pointwise(Mode.NEG, compute_data_type, name, input)

    def mod(self, input0: tensor, input1: tensor, compute_data_type: TypeLike = NOT_SET, name: str = "") -> tensor:
        """The remainder, with the sign of input0."""
        return self._pointwise(Mode.MOD, compute_data_type, name, input0, input1)

    def pow(self, input0: tensor, input1: tensor, compute_data_type: TypeLike = NOT_SET, name: str = "") -> tensor:
        """input0 to the power of input1."""
        return self._pointwise(Mode.POW, compute_data_type, name, input0, input1)

    def abs(self, input: tensor, compute_data_type: TypeLike = NOT_SET, name: str = "") -> tensor:
        """The absolute value."""
        return self._pointwise(Mode.ABS, compute_data_type, name, input)

    def ceil(self, input: tensor, compute_data_type: TypeLike = NOT_SET, name: str = "") -> tensor:
        """The input rounded up."""
        return self._pointwise(Mode.CEIL, compute_data_type, name, input)

    def floor(self, input: tensor, compute_data_type: TypeLike = NOT_SET, name: str = "") -> tensor:
        """The input rounded down."""
        return self._pointwise(Mode.FLOOR, compute_data_type, name, input)

    def rsqrt(self, input: tensor, compute_data_type: TypeLike = NOT_SET, name: str = "") -> tensor:
        """1 / sqrt(input)."""
        return self._pointwise(Mode.RSQRT, compute_data_type, name, input)

    def reciprocal(self, input: tensor, compute_data_type: TypeLike = NOT_SET, name: str = "") -> tensor:
        """1 / input."""
        return self._pointwise(Mode.RECIPROCAL, compute_data_type, name, input)

    def sin(self, input: tensor, compute_data_type: TypeLike = NOT_SET, name: str = "") -> tensor:
        """The sine."""
        return self._pointwise(Mode.SIN, compute_data_type, name, input)

    def cos(self, input: tensor, compute_data_type: TypeLike = NOT_SET, name: str = "") -> tensor:
        """The cosine."""
        return self._pointwise(Mode.COS, compute_data_type, name, input)

    def tan(self, input: tensor, compute_data_type: TypeLike = NOT_SET, name: str = "") -> tensor:
        """The tangent."""
        return self._pointwise(Mode.TAN, compute_data_type, name, input)

    def logical_not(self, input: tensor, compute_data_type: TypeLike = NOT_SET, name: str = "") -> tensor:
        """True where the input is zero."""
        return self._pointwise(Mode.LOGICAL_NOT, compute_data_type, name, input)

    def logical_and(self, a: tensor, b: tensor, compute_data_type: TypeLike = NOT_SET, name: str = "") -> tensor:
        """True where neither is zero."""
        return self._pointwise(Mode.LOGICAL_AND, compute_data_type, name, a, b)

    def logical_or(self, a: tensor, b: tensor, compute_data_type: TypeLike = NOT_SET, name: str = "") -> tensor:
        """True where either is not zero."""
        return self._pointwise(Mode.LOGICAL_OR, compute_data_type, name, a, b)

    def sub(self, a: tensor, b: tensor, compute_data_type: TypeLike = NOT_SET, name: str = "") -> tensor:
        """a - b."""
        return self._pointwise(Mode.SUB, compute_data_type, name, a, b)

    def div(self, a: tensor, b: tensor, compute_data_type: TypeLike = NOT_SET, name: str = "") -> tensor:
        """a / b."""
        return self._pointwise(Mode.DIV, compute_data_type, name, a, b)

    def add_square(self, a: tensor, b: tensor, compute_data_type: TypeLike = NOT_SET, name: str = "") -> tensor:
        """a + b * b."""
        return self._pointwise(Mode.ADD_SQUARE, compute_data_type, name, a, b)

    def cmp_eq(
        self, input: tensor, comparison: tensor, compute_data_type: TypeLike = NOT_SET, name: str = ""
    ) -> tensor:
        """input == comparison."""
        return self._pointwise(Mode.CMP_EQ, compute_data_type, name, input, comparison)

    def cmp_neq(
        self, input: tensor, comparison: tensor, compute_data_type: TypeLike = NOT_SET, name: str = ""
    ) -> tensor:
        """input != comparison."""
        return self._pointwise(Mode.CMP_NEQ, compute_data_type, name, input, comparison)

    def cmp_gt(
        self, input: tensor, comparison: tensor, compute_data_type: TypeLike = NOT_SET, name: str = ""
    ) -> tensor:
        """input > comparison."""
        return self._pointwise(Mode.CMP_GT, compute_data_type, name, input, comparison)

    def cmp_ge(
        self, input: tensor, comparison: tensor, compute_data_type: TypeLike = NOT_SET, name: str = ""
    ) -> tensor:
        """input >= comparison."""
        return self._pointwise(Mode.CMP_GE, compute_data_type, name, input, comparison)

    def cmp_lt(
        self, input: tensor, comparison: tensor, compute_data_type: TypeLike = NOT_SET, name: str = ""
    ) -> tensor:
        """input < comparison."""
        return self._pointwise(Mode.CMP_LT, compute_data_type, name, input, comparison)

    def cmp_le(
        self, input: tensor, comparison: tensor, compute_data_type: TypeLike = NOT_SET, name: str = ""
    ) -> tensor:
        """input <= comparison."""
        return self._pointwise(Mode.CMP_LE, compute_data_type, name, input, comparison)

    def binary_select(
        self, input0: tensor, input1: tensor, mask: tensor, compute_data_type: TypeLike = NOT_SET, name: str = ""
    ) -> tensor:
        """input0 where the mask is not zero, else input1."""
        return self._pointwise(Mode.BINARY_SELECT, compute_data_type, name, input0, input1, mask)
