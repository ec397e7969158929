"""The exception types that NVIDIA's users catch, and the table from the core's error codes to them."""

import threading
from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

from hipdnn_core import ErrorCode, GraphError
from hipdnn_core.internal import UnsetTypeError, not_traced

P = ParamSpec("P")
R = TypeVar("R")


class cudnnGraphNotSupportedError(Exception):
    """The graph is valid, but no plan can run it. The message names the node and the reason."""


class InvalidValueError(ValueError, RuntimeError):
    """cuDNN reports a bad shape or value as either type, by which of its layers notices."""


class UntypedTensorError(InvalidValueError, cudnnGraphNotSupportedError):
    """1.23 calls a tensor with no type invalid. 1.35 validates it, and then finds no plan."""


class SystemFailure(OSError, RuntimeError):
    """The system's error, such as a full disk, where cuDNN's callers expect a RuntimeError."""


_TYPES: dict[ErrorCode, type[Exception]] = {
    ErrorCode.INVALID_VALUE: InvalidValueError,
    ErrorCode.ATTRIBUTE_NOT_SET: InvalidValueError,
    ErrorCode.SHAPE_DEDUCTION_FAILED: ValueError,
    ErrorCode.INVALID_TENSOR_NAME: ValueError,
    ErrorCode.INVALID_VARIANT_PACK: ValueError,
    ErrorCode.GRAPH_NOT_SUPPORTED: cudnnGraphNotSupportedError,
    ErrorCode.GRAPH_EXECUTION_PLAN_CREATION_FAILED: cudnnGraphNotSupportedError,
    ErrorCode.HEURISTIC_QUERY_FAILED: cudnnGraphNotSupportedError,
    ErrorCode.UNSUPPORTED_GRAPH_FORMAT: cudnnGraphNotSupportedError,
}


_thread = threading.local()


def get_last_error_string() -> str:
    """The message of this thread's latest failure to build or run a graph. Reading it clears it."""
    return str(vars(_thread).pop("last_error", ""))


def to_face_error(error: GraphError) -> Exception:
    _thread.last_error = error.message
    if isinstance(error, UnsetTypeError):
        return UntypedTensorError(error.message)
    if error.code == ErrorCode.HIPDNN_BACKEND_ERROR and isinstance(error.__cause__, OSError):
        return SystemFailure(error.__cause__.errno, error.message)
    return _TYPES.get(error.code, RuntimeError)(error.message)


def translated(function: Callable[P, R]) -> Callable[P, R]:
    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        try:
            return function(*args, **kwargs)
        except GraphError as error:
            raise to_face_error(error) from error.__cause__

    return not_traced(call)
