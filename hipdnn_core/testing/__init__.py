"""Run a graph on guarded buffers and check the results. For plugin authors, `verify` and our own tests."""

from ..checking.comparison import Mismatch, assert_close
from ..runtime.driver import describe_driver
from .bundle import GraphTensorBundle
from .execution import build_for, build_reference, run_guarded, run_plan
from .harness import CpuReferenceGraphExecutor, GraphVerificationHarness
from .inputs import global_test_seed, seeded_inputs
from .machine_code.report import KernelReport, LoopReport, report_kernel, report_plan
from .tuning import Timing, tune_graph
from .validators import AllCloseValidator, RmsValidator
from .verification import verify_graph, verify_plan

__all__ = [
    "AllCloseValidator",
    "CpuReferenceGraphExecutor",
    "GraphTensorBundle",
    "GraphVerificationHarness",
    "KernelReport",
    "LoopReport",
    "Mismatch",
    "RmsValidator",
    "Timing",
    "assert_close",
    "build_for",
    "build_reference",
    "describe_driver",
    "global_test_seed",
    "report_kernel",
    "report_plan",
    "run_guarded",
    "run_plan",
    "seeded_inputs",
    "tune_graph",
    "verify_graph",
    "verify_plan",
]
