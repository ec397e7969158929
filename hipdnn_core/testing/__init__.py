"""Run a graph on guarded buffers and check the results. For plugin authors, `verify` and our own tests."""

from ..runtime.driver import describe_driver
from .comparison import Mismatch, assert_close
from .execution import build_for, run_guarded, run_plan

__all__ = ["Mismatch", "assert_close", "build_for", "describe_driver", "run_guarded", "run_plan"]
