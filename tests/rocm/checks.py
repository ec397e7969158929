"""What must hold of a plan for an AMD target. Each check reads the code objects, and lists its complaints."""

import re
from dataclasses import dataclass

from hipdnn_core import DataType, Device, DeviceKind, Target
from hipdnn_core.engines.gpu.backend import compiler
from hipdnn_core.engines.gpu.backend.build import build_kernels
from hipdnn_core.engines.gpu.backend.plan import GpuPlan
from hipdnn_core.engines.gpu.codegen.entry import passing_type
from hipdnn_core.engines.gpu.engine import build_plan, plan_steps

from .cards import CARDS
from .code_objects import CodeObject

TARGETS = ("gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1201")


@dataclass
class Built:
    target: Target
    plan: GpuPlan
    sources: list
    scalar_bits: dict
    multiplies: bool
    """Whether it has a product of 16-bit floats, for which every target has instructions."""

    @classmethod
    def of(cls, graph, target, knobs=None):
        device, knobs = Device(DeviceKind.GPU, target), knobs or {}
        planner = plan_steps(graph, device, knobs)
        types = {dtype for planned in planner.steps if planned.is_needed for dtype in planned.step.mma_types}
        return cls(
            target,
            build_plan(planner, device, knobs),
            [kernel.entry.source for kernel in build_kernels(planner, device, knobs)],
            {uid: passing_type(tensor).bits for uid, tensor in graph.tensors.items() if tensor.is_scalar},
            bool(types & {DataType.HALF, DataType.BFLOAT16}),
        )

    def kernels(self):
        return [(binary, CodeObject(binary.code)) for binary in self.plan.binaries]


def target_faults(built):
    card = CARDS[built.target.arch]
    for binary, code in built.kernels():
        got = code.arch, code.name, code.kernel[".wavefront_size"], code.kernel[".max_flat_workgroup_size"]
        if got != (want := (built.target.arch, binary.name, card.wave_size, binary.threads)):
            yield f"the code object's target, name, wave size and threads are {got}, not {want}"


def lds_faults(built):
    limit = CARDS[built.target.arch].lds
    for binary, code in built.kernels():
        if (used := binary.shared_memory + code.kernel[".group_segment_fixed_size"]) > limit:
            yield f"{code.name} needs {used} bytes of LDS, and the card has {limit}"


def spill_faults(built):
    """Scalar registers spill into lanes of vector registers, which costs no memory."""
    for _, code in built.kernels():
        if spills := code.kernel[".vgpr_spill_count"]:
            yield f"{code.name} spills {spills} registers"


def hostcall_faults(built):
    for _, code in built.kernels():
        if any(argument[".value_kind"] == "hidden_hostcall_buffer" for argument in code.kernel[".args"]):
            yield f"{code.name} asks for a hostcall buffer, which needs PCIe atomics"


def matrix_faults(built):
    if built.multiplies:
        name = "v_mfma" if built.target.arch.startswith("gfx9") else "v_wmma"
        listings = (compiler.compiled(source, built.target).asm["amdgcn"] for source in built.sources)
        if not any(re.search(rf"^\s+{name}_", listing, re.MULTILINE) for listing in listings):
            yield f"no kernel has a {name} instruction"


def argument_faults(built):
    schedule, kernels = built.plan.schedule, built.kernels()
    addresses = {entry[0] for entry in (*schedule.pointers, *schedule.temporaries)}
    scalar_bits = {slot: built.scalar_bits[uid] for slot, uid in schedule.scalars}
    ends = [*(call.first_slot for call in schedule.calls[1:]), len(schedule.slots)]
    for call, end in zip(schedule.calls, ends):
        _, code = kernels[call.binary]
        if end - call.first_slot != len(code.parameters):
            yield f"{code.name} takes {len(code.parameters)} arguments, and is given {end - call.first_slot}"
            continue
        for slot, parameter in enumerate(code.parameters, call.first_slot):
            where, value = f"argument {slot - call.first_slot} of {code.name}", schedule.slots[slot]
            bits, signed = 8 * parameter.size, value - 2**64 * (value >= 2**63)
            if parameter.is_pointer != (slot in addresses or slot >= end - 2):  # the last two are Triton's own
                yield f"{where} is {'' if parameter.is_pointer else 'not '}a pointer"
            elif scalar_bits.get(slot, bits) != bits or not -(2 ** (bits - 1)) <= signed < 2**bits:
                yield f"{where} has {bits} bits, which is not what it is given"


def faults(built, may_spill=False):
    checks = [target_faults, lds_faults, hostcall_faults, matrix_faults, argument_faults] + [spill_faults] * (
        not may_spill
    )
    return [fault for check in checks for fault in check(built)]
