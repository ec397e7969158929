"""Ready-made keywords for `pygraph.custom_reduction`: `graph.custom_reduction(..., **argmax(data_type.FLOAT))`."""

import math
from enum import Enum
from functools import partial
from typing import Any

from ._python.enums import data_type
from ._python.identities import custom_reduction_identity
from ._python.tensors import TypeLike, core_type, tensor

__all__ = ["ArgNanRule", "argmax", "argmin", "max", "min", "sum"]

Keywords = dict[str, Any]


class ArgNanRule(Enum):
    """What `argmax` and `argmin` make of NaN. Of equal values, the one with the lowest index is taken."""

    TORCH = "torch"
    """The first NaN is taken."""
    XLA = "xla"
    """Any NaN may be taken. Here it is the first."""
    IGNORE_NAN = "ignore_nan"
    """NaN is taken only where there is nothing else."""


def sum() -> Keywords:
    """For one stream. The caller gives its identity."""
    return _keywords("sum", partial(_apply, "add"))


def max() -> Keywords:
    """For one stream. The caller gives its identity."""
    return _keywords("max", partial(_apply, "max"))


def min() -> Keywords:
    """For one stream. The caller gives its identity."""
    return _keywords("min", partial(_apply, "min"))


def argmax(
    value_type: TypeLike, index_type: TypeLike = data_type.INT32, rule: ArgNanRule | str = ArgNanRule.TORCH
) -> Keywords:
    """For two streams, the values and their indices from `gen_index`, with the identities of both."""
    return _search(True, value_type, index_type, ArgNanRule(rule))


def argmin(
    value_type: TypeLike, index_type: TypeLike = data_type.INT32, rule: ArgNanRule | str = ArgNanRule.TORCH
) -> Keywords:
    """As `argmax`."""
    return _search(False, value_type, index_type, ArgNanRule(rule))


def _keywords(name: str, reducer: Any) -> Keywords:
    return {"reducer": reducer, "reducer_semantic_key": f"cudnn_frontend.reduction_modifiers.{name}.v1"}


def _apply(method: str, graph: Any, lhs: list[tensor], rhs: list[tensor]) -> list[tensor]:
    dtype = lhs[0].get_data_type()
    return [getattr(graph, method)(lhs[0], rhs[0], dtype).set_data_type(dtype)]


def _search(finds_largest: bool, value_type: TypeLike, index_type: TypeLike, rule: ArgNanRule) -> Keywords:
    values, indices = core_type(value_type), core_type(index_type)
    if not indices.is_integer:
        raise ValueError(f"index_type is {indices.name}; it must be an integer type")
    worst: float = -math.inf if finds_largest else math.inf
    if values.is_integer or not math.isinf(values.numpy.type(worst)):
        worst = values.limits.min if finds_largest else values.limits.max
    if rule is ArgNanRule.IGNORE_NAN and not values.is_integer:
        worst = math.nan
    identities = [custom_reduction_identity(values, worst), custom_reduction_identity(indices, indices.limits.max)]
    reducer = partial(_better, "cmp_gt" if finds_largest else "cmp_lt", rule is not ArgNanRule.IGNORE_NAN)
    name = f"{'argmax' if finds_largest else 'argmin'}.{rule.value}"
    return _keywords(name, reducer) | {"identity_values": identities}


def _better(comparison: str, nan_wins: bool, graph: Any, lhs: list[tensor], rhs: list[tensor]) -> list[tensor]:
    """The pair with the better value or, if neither value beats the other, with the lower index."""

    def test(method: str, *operands: tensor) -> tensor:
        made: tensor = getattr(graph, method)(*operands, compute_data_type=data_type.FLOAT)
        return made.set_data_type(data_type.BOOLEAN)

    def beats(a: tensor, b: tensor) -> tensor:
        nan, number = (a, b) if nan_wins else (b, a)
        by_nan = test("logical_and", test("cmp_neq", nan, nan), test("cmp_eq", number, number))
        return test("logical_or", test(comparison, a, b), by_nan)

    is_not_beaten = test("logical_not", beats(rhs[0], lhs[0]))
    wins_a_tie = test("logical_and", is_not_beaten, test("cmp_lt", lhs[1], rhs[1]))
    takes_left = test("logical_or", beats(lhs[0], rhs[0]), wins_a_tie)
    return [
        graph.binary_select(left, right, takes_left, data_type.FLOAT).set_data_type(left.get_data_type())
        for left, right in zip(lhs, rhs)
    ]
