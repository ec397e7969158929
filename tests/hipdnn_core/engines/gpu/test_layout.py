"""The GPU engine's folders show the way of a graph, and its vendors have one home."""

import re
from pathlib import Path

import pytest

from hipdnn_core.engines import gpu

ROOT = Path(gpu.__file__).parent
VENDOR = re.compile(r"(?i)nvidia|(?<![a-z])amd|hopper|[cr]dna|gfx\d|\bsm_\d|\b[hm]i?\d{3}x?\b|target\.(family|arch)\b")
GLUON = "triton.experimental.gluon.language.nvidia.hopper"
"""Triton's own name for the module that has wgmma and TMA."""


@pytest.mark.parametrize("line", ["if target.is_amd:", "# on an H100", "MI300X", "'gfx942'", "planner.target.family"])
def test_a_vendor_is_noticed(line):
    assert VENDOR.search(line)


def test_only_configs_and_backend_name_a_vendor_or_a_target():
    files = [file for file in ROOT.rglob("*.py") if file.relative_to(ROOT).parts[0] not in ("configs", "backend")]
    lines = [f"{file.relative_to(ROOT)}: {line}" for file in files for line in file.read_text().splitlines()]
    assert [line for line in lines if VENDOR.search(line.replace(GLUON, ""))] == []


def test_at_most_two_modules_lie_loose():
    assert len(list(ROOT.glob("*.py"))) <= 2
