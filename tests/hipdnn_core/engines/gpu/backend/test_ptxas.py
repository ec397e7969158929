import re
import subprocess

import pytest
import triton

from hipdnn_core import DataType, Device, DeviceKind, find_target
from hipdnn_core.testing import build_for
from tests.gpu_graphs import new_case


@pytest.mark.parametrize(("depth", "depth_v"), [(48, 32), (128, 16)])
def test_no_description_of_k_or_v_is_built_from_an_unset_register(depth, depth_v, tmp_path):
    c = new_case(DataType.BFLOAT16, "padded")
    q, k, v = (c.input((1, 3, 257, size)) for size in (depth, depth, depth_v))
    c.output(c.graph.sdpa(q, k, v, attn_scale_value=0.125)[0], (1, 3, 257, depth_v))
    (binary,) = build_for(c.lowered(), Device(DeviceKind.GPU, find_target("sm_90"))).plan.binaries
    (tmp_path / "code").write_bytes(binary.code)
    listing = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-sass", tmp_path / "code"], text=True)
    assert "HGMMA" in listing
    written = set()
    for op, target, sources in re.findall(r"\b(U\S+|R2UR|S2UR) (?:P\w+, )?UR(\d+),(.*?);", listing):
        assert set(map(int, re.findall(r"UR(\d+)", sources))) <= written, (op, target, sources)
        written |= {int(target), int(target) + (".64" in op or "WIDE" in op)}
