"""Failures inside the core are exceptions that carry one of hipDNN's error codes."""

from enum import IntEnum


class ErrorCode(IntEnum):
    OK = 0
    INVALID_VALUE = 1
    HIPDNN_BACKEND_ERROR = 2
    ATTRIBUTE_NOT_SET = 3
    GRAPH_NOT_SUPPORTED = 4
    SHAPE_DEDUCTION_FAILED = 5
    INVALID_TENSOR_NAME = 6
    INVALID_VARIANT_PACK = 7
    GRAPH_EXECUTION_PLAN_CREATION_FAILED = 8
    GRAPH_EXECUTION_FAILED = 9
    HEURISTIC_QUERY_FAILED = 10
    UNSUPPORTED_GRAPH_FORMAT = 11
    CUDA_API_FAILED = 12
    CUDNN_BACKEND_API_FAILED = 13
    INVALID_CUDA_DEVICE = 14
    HANDLE_ERROR = 15
    NVRTC_COMPILATION_FAILED = 16


class GraphError(Exception):
    """A failure of the core. Each face turns it into what its callers expect."""

    def __init__(self, code: ErrorCode, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return self.message


class UnsetTypeError(GraphError):
    """A tensor has no data type, and the graph has no default for it."""


def invalid(message: str) -> GraphError:
    """The request has no meaning."""
    return GraphError(ErrorCode.INVALID_VALUE, message)


def not_set(message: str) -> GraphError:
    return GraphError(ErrorCode.ATTRIBUTE_NOT_SET, message)


def unsupported(message: str) -> GraphError:
    """The request has a meaning, and we cannot serve it."""
    return GraphError(ErrorCode.GRAPH_NOT_SUPPORTED, message)


def bad_buffer(message: str) -> GraphError:
    return GraphError(ErrorCode.INVALID_VARIANT_PACK, message)
