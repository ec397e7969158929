"""Runs a kernel on host memory in Triton's interpreter, which is how its logic is tested without a GPU.

The language is patched only for the length of a call, so the same process can also compile. Triton 3.6's interpreter
treats bfloat16 and fp8 as raw bits and lacks libdevice and `dot_scaled`; all that is mended here.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from types import MethodType
from typing import Any

import ml_dtypes
import numpy as np
import triton.language as tl
from triton.language.extra import libdevice
from triton.runtime import interpreter
from triton.runtime.interpreter import InterpreterBuilder, TensorHandle
from triton.runtime.jit import JITFunction

from ..codegen.entry import Parameter, Source
from .compiler import defined

_AS_BITS = {
    tl.bfloat16: ml_dtypes.bfloat16,
    tl.float8e4nv: ml_dtypes.float8_e4m3fn,
    tl.float8e5: ml_dtypes.float8_e5m2,
    tl.float8e4b8: ml_dtypes.float8_e4m3fnuz,
    tl.float8e5b16: ml_dtypes.float8_e5m2fnuz,
}
_MX_TYPES = {"e2m1": ml_dtypes.float4_e2m1fn, "e4m3": ml_dtypes.float8_e4m3fn, "e5m2": ml_dtypes.float8_e5m2}
_LIBDEVICE = {"tan": np.tan, "tanh": np.tanh, "pow": np.power, "fmod": np.fmod, "expm1": np.expm1, "log1p": np.log1p}


def interpret(source: Source, grid: Sequence[int], slots: Iterator[int]) -> None:
    """`slots` holds each argument's bits."""
    with defined(source) as function, np.errstate(all="ignore"):
        scope = interpreter._patch_lang(_sees_both_namespaces)
        try:
            _mend(scope)
            arguments = [_argument(parameter, slots) for parameter in source.parameters]
            interpreter.interpreter_builder.set_grid_dim(*grid)
            # Backwards, so that a kernel cannot pass by relying on the programs' order.
            for index in reversed(list(itertools.product(*map(range, grid)))):
                interpreter.interpreter_builder.set_grid_idx(*index)
                function(*arguments)
        finally:
            scope.restore()


def _argument(parameter: Parameter, slots: Iterator[int]) -> Any:
    kind, bits = tl.str_to_ty(parameter.type, None), next(slots)
    if parameter.type.startswith("tensordesc"):
        block, pointer = kind.block_type.shape, tl.pointer_type(kind.block_type.element_ty)
        assert bits % 16 == 0 and block[-1] * pointer.element_ty.primitive_bitwidth >= 128
        dims, strides = ([next(slots) for _ in block] for _ in range(2))
        return tl.make_tensor_descriptor(
            tl.tensor(TensorHandle(np.array([bits], np.uint64), pointer), pointer), dims, strides, block
        )
    assert bits % parameter.multiple == 0, f"{bits} is no multiple of {parameter.multiple}, as the compiler is told"
    data = np.array([bits], np.uint64).view(interpreter._get_np_dtype(kind))[:1]
    return tl.tensor(TensorHandle(data, kind), kind)


def _mend(scope: Any) -> None:
    rewritten = cache(_rewritten)
    scope.set_attr(JITFunction, "__call__", lambda self, *args, **named: rewritten(self.fn)(*args, **named))
    scope.set_attr(JITFunction, "__get__", lambda self, owner, _: self if owner is None else MethodType(self, owner))
    scope.set_attr(tl.tensor, "__index__", lambda self: int(self.handle.data.item()))
    for name in ("cast_impl", "create_fp_to_fp"):
        scope.set_attr(InterpreterBuilder, name, _cast)
    scope.set_attr(InterpreterBuilder, "create_dot", _dot)
    scope.set_attr(InterpreterBuilder, "create_fma", _fma)
    scope.set_attr(InterpreterBuilder, "create_maxnumf", lambda self, a, b: self.binary_op(a, b, np.fmax))
    scope.set_attr(InterpreterBuilder, "create_minnumf", lambda self, a, b: self.binary_op(a, b, np.fmin))
    named_to_ir = tl.dtype.to_ir
    scope.set_attr(tl.dtype, "to_ir", lambda kind, builder: kind if kind.is_fp8() else named_to_ir(kind, builder))
    scope.set_attr(tl, "dot_scaled", _dot_scaled)
    scope.set_attr(InterpreterBuilder, "get_bf16", lambda _, value: _handle(np.array([value]), tl.bfloat16))
    scope.set_attr(InterpreterBuilder, "binary_op", _binary)
    scope.set_attr(interpreter.ReduceOps, "generic_reduce", _reduce_by_halves)
    scope.set_attr(interpreter.interpreter_builder, "options", interpreter.InterpreterOptions(sanitize_overflow=False))
    for name, function in _LIBDEVICE.items():
        scope.set_attr(libdevice, name, partial(_elementwise, function))


def _rewritten(function: Callable[..., Any]) -> Callable[..., Any]:
    return (_rewrite if function.__module__ == "generated" else _rewrite_once)(function)


def _rewrite(function: Callable[..., Any]) -> Callable[..., Any]:
    return interpreter.FunctionRewriter(function).rewrite_ast()


_rewrite_once = cache(_rewrite)
_sees_both_namespaces = eval("lambda: None", {"tl": tl, "core": tl.core})
_plain_binary = InterpreterBuilder.binary_op


def _numbers(handle: Any) -> np.ndarray:
    kind = _AS_BITS.get(handle.dtype.scalar)
    return handle.data.view(kind).astype(np.float32) if kind else handle.data


def _handle(numbers: np.ndarray, kind: Any) -> Any:
    stored = interpreter._get_np_dtype(kind)
    if kind in _AS_BITS and kind.primitive_bitwidth == 8:
        largest = float(ml_dtypes.finfo(_AS_BITS[kind]).max)
        numbers = np.clip(numbers, -largest, largest)
    return TensorHandle(numbers.astype(_AS_BITS.get(kind, stored)).view(stored), kind)


def _cast(_: Any, source: Any, kind: Any, rounding: Any = None) -> Any:
    return _handle(_numbers(source), kind.scalar)


def _dot(_: Any, a: Any, b: Any, total: Any, *precision: Any) -> Any:
    kind = total.data.dtype
    return TensorHandle(_numbers(a).astype(kind) @ _numbers(b).astype(kind) + total.data, total.dtype.scalar)


def _fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """Triton's own rounds the product, which hides what a GPU does."""
    return _handle(_numbers(a).astype(np.float64) * _numbers(b) + _numbers(c), c.dtype.scalar)


def _dot_scaled(a: Any, a_scales: Any, a_format: Any, b: Any, b_scales: Any, b_format: Any, total: Any) -> Any:
    left, right = _mx_rows(a.handle.data, a_scales, a_format), _mx_rows(b.handle.data.T, b_scales, b_format)
    return tl.tensor(TensorHandle((left @ right.T + total.handle.data).astype(np.float32), tl.float32), total.type)


def _mx_rows(codes: np.ndarray, scales: Any, form: Any) -> np.ndarray:
    kind = _MX_TYPES[getattr(form, "value", form)]
    if kind is ml_dtypes.float4_e2m1fn:
        codes = np.stack([codes & 15, codes >> 4], -1).reshape(len(codes), -1)
    powers = scales.handle.data.view(ml_dtypes.float8_e8m0fnu).astype(np.float64)
    return codes.view(kind).astype(np.float64) * powers.repeat(codes.shape[1] // powers.shape[1], 1)


def _binary(builder: Any, a: Any, b: Any, operation: Callable[..., np.ndarray]) -> Any:
    if a.dtype.scalar not in _AS_BITS:
        return _plain_binary(builder, a, b, operation)
    result = operation(_numbers(a), _numbers(b))
    return _handle(result, tl.int1 if result.dtype == np.bool_ else a.dtype.scalar)


def _reduce_by_halves(reducer: Any, inputs: Sequence[Any]) -> list[Any]:
    """A reduction with a function of our own, which Triton would call once for each element."""
    values, axis = reducer.unravel(inputs, reducer.axis)
    while values[0].handle.data.shape[axis] > 1:
        halves = [[reducer.to_tensor(half, v.dtype) for half in np.split(v.handle.data, 2, axis)] for v in values]
        combined = reducer.combine_fn(*(pair[side] for side in (0, 1) for pair in halves))
        values = combined if isinstance(combined, tuple) else [combined]
    return [v if reducer.keep_dims else reducer.to_tensor(v.handle.data.squeeze(axis), v.dtype) for v in values]


def _elementwise(function: Callable[..., np.ndarray], *operands: Any) -> Any:
    first, last = tl.broadcast(operands[0], operands[-1])
    result = function(*(operand.handle.data for operand in (first, last)[: len(operands)]))
    return tl.tensor(TensorHandle(result, first.dtype), first.type)
