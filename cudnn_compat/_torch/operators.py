"""Defining torch operators that work with `torch.compile`, export and `torch.vmap`."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import torch
from torch import Tensor

F = TypeVar("F", bound=Callable[..., Any])


def operator(
    name: str, allocate: Callable[..., Any], mutates: Sequence[str] = (), schema: str | None = None
) -> Callable[..., Any]:
    """Make an annotated function the operator `name`; `allocate` takes the same arguments and gives empty results.

    Give it a gradient with its `register_autograd`. An operator that computes gradients must take and return no
    lists of tensors, or `torch.autograd.grad(is_grads_batched=True)` cannot run it.
    """

    def define(function: Callable[..., Any]) -> Any:
        op = torch.library.custom_op(name, function, mutates_args=mutates, schema=schema)
        op.register_fake(allocate)
        op.register_vmap(partial(map_over_batch, op))
        return op

    return define


def composite(schema: str) -> Callable[[F], F]:
    """Offer a function of other operators as the operator `namespace::name(...) -> ...`, with all that they can do.

    A name that is taken, as by NVIDIA's package in the same process, is left to its owner.
    """
    qualified, _, signature = " ".join(schema.split()).partition("(")
    namespace, _, name = qualified.partition("::")

    def define(function: F) -> F:
        if not hasattr(getattr(torch.ops, namespace), name):
            torch.library.define(qualified, f"({signature}")
            torch.library.impl(qualified, "CompositeImplicitAutograd", function)
        return function

    return define


def map_over_batch(op: Callable[..., Any], info: Any, axes: Sequence[Any], *arguments: Any, **keywords: Any) -> Any:
    """A rule for `torch.vmap` that runs an operator once for each entry of the batch."""
    results = [
        op(*(_entry(argument, axis, index) for argument, axis in zip(arguments, axes)), **keywords)
        for index in range(info.batch_size)
    ]
    return _stacked(results)


def _entry(argument: Any, axis: Any, index: int) -> Any:
    if isinstance(argument, list) and isinstance(axis, list):
        return [_entry(each, its_axis, index) for each, its_axis in zip(argument, axis)]
    return argument if axis is None else argument.select(axis, index)


def _stacked(results: Sequence[Any]) -> tuple[Any, Any]:
    """The batch's results as one, and the axes on which the batch lies."""
    first = results[0]
    if isinstance(first, list | tuple):
        stacks, axes = zip(*map(_stacked, zip(*results)))
        return type(first)(stacks), type(first)(axes)
    return (torch.stack(results), 0) if isinstance(first, Tensor) else (first, None)
