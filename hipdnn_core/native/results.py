"""How a call of the native and C++ APIs answers: an `Error`, and out-parameters that it fills."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import Any, ParamSpec

from ..graph.errors import ErrorCode, GraphError
from ..runtime.dynamo import not_traced
from ..runtime.logs import log

P = ParamSpec("P")


@dataclass(frozen=True, eq=False)
class Error:
    """Equal to another error with the same code, and to that bare code."""

    code: ErrorCode = ErrorCode.OK
    err_msg: str = ""

    def __eq__(self, other: object) -> bool:
        return self.code == (other.code if isinstance(other, Error) else other)

    def __hash__(self) -> int:
        return hash(self.code)

    def __str__(self) -> str:
        return f"{self.code.name}: {self.err_msg}" if self.err_msg else self.code.name

    def get_code(self) -> ErrorCode:
        return self.code

    def get_message(self) -> str:
        return self.err_msg

    def is_good(self) -> bool:
        return self.code == ErrorCode.OK

    def is_bad(self) -> bool:
        return self.code != ErrorCode.OK

    def raise_if_bad(self) -> None:
        """Raise a `GraphError` with this code and message, unless the code is OK."""
        if self.is_bad():
            raise GraphError(self.code, self.err_msg)


@dataclass
class Out:
    """An out-parameter for a number or a string. A failed call leaves `value` as it was."""

    value: Any = None


def returns_error(function: Callable[P, object]) -> Callable[P, Error]:
    """Make a function that raises `GraphError` return an `Error`."""
    ok = Error()

    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> Error:
        try:
            function(*args, **kwargs)
        except GraphError as error:
            log.error("%s failed: %s", function.__name__, error, exc_info=error.__cause__)
            return Error(error.code, error.message)
        return ok

    call.__annotations__ = {**function.__annotations__, "return": Error}
    return not_traced(call)
