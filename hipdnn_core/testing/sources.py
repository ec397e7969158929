"""The Triton source that the GPU engine generates for a graph."""

from collections.abc import Mapping

from ..engines.gpu.backend.build import Kernel, build_kernels
from ..engines.gpu.engine import plan_steps
from ..engines.knobs import KnobValue
from ..graph.model import OpGraph
from ..runtime.device import Device, DeviceKind
from ..runtime.targets import Target


def generated_source(graph: OpGraph, target: Target, knobs: Mapping[str, KnobValue], compiles: bool = False) -> str:
    """Each kernel under its launch settings. Only a compile shows whether a config must shrink to fit the target."""
    device = Device(DeviceKind.GPU if compiles else DeviceKind.INTERPRETER, target)
    return "\n\n".join(map(_listing, build_kernels(plan_steps(graph, device, knobs), device, knobs)))


def _listing(kernel: Kernel) -> str:
    source = kernel.entry.source
    types = (each.type + f":{each.multiple}" * (each.multiple > 1) for each in source.parameters)
    return (
        f"# step {kernel.step}: {kernel.launch.kernel}, on the grid {kernel.launch.grid}\n"
        f"# {kernel.launch.config}\n"
        f"# arguments: {', '.join(types)}\n{source.text}"
    )
