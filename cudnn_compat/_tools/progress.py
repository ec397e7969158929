"""Progress on standard error, so that standard output holds only results."""

import sys
import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

Item = TypeVar("Item")

_SECONDS_BETWEEN_LINES = 10
_SECONDS_BETWEEN_REDRAWS = 0.1
_CLEAR_LINE = "\r\x1b[K"


def note(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def with_progress(items: Iterable[Item], total: int, what: str) -> Iterator[Item]:
    """Count the items as they arrive: in one line on a terminal, and now and then in a log.

    The line is cleared while the caller has an item, so that it may print.
    """
    start = shown = time.monotonic()
    is_terminal, line = sys.stderr.isatty(), ""
    for count, item in enumerate(items, 1):
        if line:
            print(_CLEAR_LINE, end="", file=sys.stderr, flush=True)
        yield item
        now = time.monotonic()
        if now - shown > (_SECONDS_BETWEEN_REDRAWS if is_terminal else _SECONDS_BETWEEN_LINES) and count < total:
            shown, text = now, f"{count} of {total} {what} done in {now - start:.0f} s"
            if is_terminal:
                line = text
            else:
                note(text)
        if line and count < total:
            print(line, end="", file=sys.stderr, flush=True)
