"""Our names and keywords against those of cudnn-frontend 1.35.1. What we lack is in the list of divergences."""

import inspect
from fnmatch import fnmatchcase
from pathlib import Path

import cudnn_compat as cudnn
from cudnn_compat import _compiled_module
from cudnn_compat._tools.divergences import DIVERGENCES, Kind

LISTING = [line.split() for line in Path(__file__).with_name("api_1_35.txt").read_text().splitlines()]
METHODS = {words[1]: words[2:] for words in LISTING if words[0] == "pygraph"}
ENUMS = {words[1]: words[2:] for words in LISTING if words[0] == "enum"}
NAMES = {words[0]: words[1:] for words in LISTING}
LISTED = [pattern for row in DIVERGENCES if row.kind is Kind.UNSUPPORTED for pattern in row.patterns.split()]


def is_listed(name):
    return any(fnmatchcase(name, pattern) for pattern in LISTED)


def takes(method, keyword):
    """A convolution's `padding` is an overload, which its signature cannot show."""
    is_overload = method.startswith("conv_") and keyword == "padding"
    return is_overload or keyword in inspect.signature(getattr(cudnn.pygraph, method)).parameters


def presence():
    """Whether we have each of NVIDIA's names, spelled as the divergences spell it."""
    found = {f"cudnn.{name}": hasattr(cudnn, name) for name in NAMES["module"]}
    found |= {f"tensor.{name}": hasattr(cudnn.Tensor, name) for name in NAMES["tensor"]}
    for enum, members in ENUMS.items():
        found |= {f"cudnn.{enum}.{name}": hasattr(getattr(_compiled_module, enum), name) for name in members}
    for method, keywords in METHODS.items():
        found[f"graph.{method}"] = hasattr(cudnn.pygraph, method)
        if found[f"graph.{method}"]:
            found |= {f"graph.{method}({keyword})": takes(method, keyword) for keyword in keywords}
    return found


def test_the_recording_is_whole():
    assert len(METHODS.keys() - {"__init__"}) == 155


def test_what_is_absent_is_listed():
    assert [name for name, is_here in presence().items() if not is_here and not is_listed(name)] == []


def test_what_is_listed_as_absent_is_absent():
    ragged_only = ("(max_total_seq_len_q)", "(max_total_seq_len_kv)")  # MXFP8 takes these, but no ragged operand
    listed = [name for name, is_here in presence().items() if is_here and is_listed(name)]
    assert [name for name in listed if not name.endswith(ragged_only) and not name.startswith("cudnn.gnn_")] == []


def test_we_add_few_names():
    public = {name for name in dir(cudnn.pygraph) if not name.startswith("_")}
    of_1_23 = {line.split()[1] for line in Path(__file__).with_name("api_1_23.txt").read_text().splitlines()}
    assert public - METHODS.keys() - of_1_23 == {"explain"}


def test_every_method_of_1_35_has_its_node_type():
    absent = [name for name in NAMES["node_types"] if name not in cudnn.NodeType.__members__]
    assert [name for name in absent if hasattr(cudnn.pygraph, name.lower())] == []
