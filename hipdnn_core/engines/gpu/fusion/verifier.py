"""Checks every plan for what a lowering or a fusion rule could get wrong in silence. A failure is our fault."""

from collections.abc import Iterable, Sequence

from ....graph.errors import ErrorCode, GraphError
from ....graph.model import OpGraph
from ..codegen.entry import Entry
from ..ir.expressions import Load, Result
from ..ir.views import Buffer
from .steps import Planned


def verify_steps(steps: Iterable[Planned]) -> None:
    """An epilogue uses only its own kernel's results, and loads nothing that is still to be written."""
    for planned in steps:
        for epilogue in planned.epilogues:
            for each in epilogue.subexpressions:
                if isinstance(each, Result) and each.source is not epilogue:
                    raise _fault(f"the epilogue of {planned.nodes} uses the registers of another kernel")
                if isinstance(each, Load) and each.written_by >= epilogue.position:
                    raise _fault(f"the epilogue of {planned.nodes} loads what its own or a later kernel writes")


def verify_launches(graph: OpGraph, entries: Sequence[Entry]) -> None:
    """What is loaded from the workspace has been given to an earlier launch, and each output to some launch."""
    given: set[Buffer] = set()
    for entry in entries:
        for function in entry.functions:
            for view in (each.source for each in function.subexpressions if isinstance(each, Load)):
                if view.buffer.uid is None and view.buffer not in given and view.buffer.size:
                    raise _fault(f"{entry.source.name} loads a temporary that no earlier kernel writes")
        given.update(view.buffer for view in entry.views)
    uids = {buffer.uid for buffer in given}
    for tensor in graph.outputs:
        if tensor.get_uid() not in uids and 0 not in tensor.dims:
            raise _fault(f"no kernel writes {tensor}")


def _fault(what: str) -> GraphError:
    message = f"the GPU engine made a wrong plan, which is a bug to report: {what}"
    return GraphError(ErrorCode.GRAPH_EXECUTION_PLAN_CREATION_FAILED, message)
