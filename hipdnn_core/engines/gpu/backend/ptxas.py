"""A way round a fault in the assembler that Triton uses for Hopper, ptxas 12.8.

Where wgmma reads one address of shared memory in two layouts, it can build the second matrix descriptor from a
register that it never set. ptxas 12.9, which Triton also ships, does not.
"""

import re
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

import triton

_DESCRIPTOR = re.compile(r"(?:or\.b64|add\.s64)\s+%rd\d+, (%rd\d+), (-?\d{19});")


def has_two_layouts_at_one_address(ptx: str) -> bool:
    """A matrix descriptor is an address plus a constant, whose upper half is the layout."""
    layouts = {(address, int(constant) >> 32) for address, constant in _DESCRIPTOR.findall(ptx)}
    return len(layouts) > len(dict(layouts))


def reassembled(ptx: str) -> bytes:
    with TemporaryDirectory() as folder:
        text, code = Path(folder, "kernel.ptx"), Path(folder, "kernel.cubin")
        text.write_text(ptx)
        assembler = triton.knobs.nvidia.ptxas_blackwell.path
        subprocess.run([assembler, "--gpu-name=sm_90a", text, "-o", code], check=True, capture_output=True)
        return code.read_bytes()
