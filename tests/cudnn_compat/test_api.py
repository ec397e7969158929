"""The names and signatures of the package against cudnn-frontend's."""

import inspect
import subprocess
import sys
from pathlib import Path

import pytest

import cudnn_compat as cudnn
from cudnn_compat._python.ops import OP_METHODS

LISTING = [line.split() for line in Path(__file__).with_name("api_1_23.txt").read_text().splitlines()]
METHODS = {words[1]: words[2:] for words in LISTING if words[0] == "pygraph"}
ENUMS = {words[1]: words[2:] for words in LISTING if words[0] == "enum"}
NAMES = {words[0]: words[1:] for words in LISTING if words[0] in ("module", "tensor")}

MODULE_1_35 = """Handle handle DeviceInfo Tensor Node NodeType GraphContext sdpa_capabilities cuda_graph_retention
    FRONTEND_KNOB_TYPE_BASE is_frontend_knob_type custom_reduction_identity reduction_modifiers"""


def test_the_module_has_nvidias_names_and_few_others():
    ours = {"install", "convolution_mode", "__version__"}
    assert {*cudnn.__all__, "ops", "experimental"} == {*NAMES["module"], *MODULE_1_35.split(), *ours}
    assert all(hasattr(cudnn, name) for name in cudnn.__all__)


def test_tensor_has_nvidias_methods():
    assert [name for name in NAMES["tensor"] if not callable(getattr(cudnn.tensor, name, None))] == []


@pytest.mark.parametrize("name", METHODS)
def test_keywords_come_in_nvidias_order_with_its_defaults(name):
    parameters = list(inspect.signature(getattr(cudnn.pygraph, name)).parameters.values())[1:]
    assert len(parameters) >= len(METHODS[name])
    for listed, ours in zip(METHODS[name], parameters):
        keyword, _, default = listed.partition("=")
        assert keyword.startswith("arg") or ours.name == keyword
        assert not default or repr(ours.default).replace("()", "[]") == default, keyword
    assert all(extra.default is not extra.empty for extra in parameters[len(METHODS[name]) :])
    assert not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)


@pytest.mark.parametrize("name", ENUMS)
def test_enums_have_nvidias_numbers(name):
    ours = {f"{member}={int(value)}" for member, value in getattr(cudnn, name).__members__.items()}
    assert set(ENUMS[name]) <= ours


def test_every_op_has_a_docstring_for_editors():
    assert len(OP_METHODS) > 80
    assert [name for name in OP_METHODS if not getattr(cudnn.pygraph, name).__doc__] == []


def test_importing_and_asking_the_version_loads_no_framework():
    code = (
        "import sys, cudnn_compat as c; c.backend_version(); c.pygraph().tensor([1]); c.datatypes.is_torch_available();"
        "print(sorted({'torch', 'cupy', 'triton', 'ml_dtypes'} & sys.modules.keys()))"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "[]\n"
