import io
import json
import re
import xml.etree.ElementTree as ElementTree

import pytest
import torch

import cudnn_compat as cudnn
from cudnn_compat._python.explaining import as_text
from cudnn_compat._tools.cli import main
from hipdnn_core import DataType, find_device
from hipdnn_core.testing import build_for
from hipdnn_core.testing.cases import Builder
from hipdnn_core.testing.cases.attention_recipe import Recipe
from tests.cudnn_compat.face_graphs import FLOAT, built_linear, linear, new_graph

pytestmark = pytest.mark.usefixtures("on_cpu")

AWKWARD = "\"'</text><script>alert(1)</script>\n&amp;\x00\x1b[2J{0}%s\\"


def test_the_structure_reads_back():
    made = linear()
    graph = made.graph
    assert [(node.name, node.node_type) for node in graph.nodes] == [
        ("product", cudnn.NodeType.MATMUL),
        ("relu", cudnn.NodeType.POINTWISE),
    ]
    assert graph.get_node("product").inputs == {"a": made.a, "b": made.b}
    assert (graph.get_inputs(), graph.get_outputs()) == ([made.a, made.b], [made.y])
    assert graph.find_tensor("y") is graph.find_tensor(3) is graph.tensors["y"] is made.y
    assert graph.find_tensor("z") is graph.find_tensor(0) is graph.get_node("z") is None
    assert graph.context == cudnn.GraphContext(FLOAT, FLOAT, FLOAT)
    assert json.loads(repr(graph))["nodes"][1]["params"] == {"operation": "RELU_FWD"}


def test_tensors_that_share_a_name_are_all_listed_and_not_found_by_it():
    graph = new_graph()
    made = [graph.tensor([1], name=name) for name in ("tensor_1", "", "x", "x")]
    assert list(graph.tensors.values()) == made
    with pytest.raises(ValueError, match="2 tensors are called 'x'"):
        graph.find_tensor("x")


def test_a_tensor_has_the_attributes_of_1_35():
    graph = new_graph()
    offsets = graph.tensor([3])
    x = graph.tensor([2, 3], ragged_offset=offsets, ragged_offset_multiplier=3, alignment_value=8, uid=None)
    x.data_type = torch.float16
    assert isinstance(x, cudnn.Tensor)
    assert (x.dim, x.stride, x.data_type) == ([2, 3], [3, 1], cudnn.data_type.HALF)
    assert (x.ragged_offset, x.get_ragged_offset_multiplier(), x.alignment_value) == (offsets, 3, 8)
    assert graph.tensor_like(template=x, is_virtual=True).is_virtual
    graph.callers_own = x


def test_a_query_by_uid_gives_a_copy():
    made = built_linear()
    made.graph.query_tensor_attributes_of_uid(3).set_name("changed")
    assert made.graph.query_tensor_attributes_of_uid(3).get_name() == "y"
    with pytest.raises(ValueError, match="uid 77"):
        made.graph.query_tensor_attributes_of_uid(77)


def test_explain_shows_fusion_for_a_gpu_that_is_only_described(tmp_path, capsys):
    stored, picture = tmp_path / "graph.bin", tmp_path / "plan.svg"
    stored.write_bytes(linear().graph.serialize(as_bytes=True))
    assert main(["explain", str(stored), "--target", "gfx942", "--svg", str(picture)]) == 0
    text = capsys.readouterr().out
    assert all(part in text for part in ("gfx942", "1 kernel(s)", "'product': matmul", "'relu': pointwise RELU_FWD"))
    assert "writes 'y' uid 3: FLOAT [1, 4, 5]" in text
    assert "product::C" not in text
    assert "'product': matmul" in "".join(ElementTree.parse(picture).getroot().itertext())


@pytest.mark.parametrize("contents", [None, b"", b"{}", b"\xff" * 64])
def test_explain_reports_a_file_that_is_no_graph(tmp_path, capsys, contents):
    if contents is not None:
        (tmp_path / "graph").write_bytes(contents)
    assert main(["explain", str(tmp_path / "graph")]) == 2
    assert capsys.readouterr().err.startswith("cudnn-compat: ")


def test_explain_escapes_what_the_terminal_cannot_show(tmp_path, monkeypatch):
    (tmp_path / "graph").write_bytes(linear(name="größe").graph.serialize(as_bytes=True))
    monkeypatch.setattr("sys.stdout", terminal := io.TextIOWrapper(io.BytesIO(), "ascii"))
    assert main(["explain", str(tmp_path / "graph")]) == 0
    assert rb"gr\xf6\xdfe" in terminal.buffer.getvalue()


def test_awkward_names_stay_text():
    graph = new_graph(name=AWKWARD)
    graph.neg(graph.abs(graph.tensor([2], name=AWKWARD), name=AWKWARD)).set_output(True).set_name(AWKWARD + "2")
    graph.build()
    loaded = cudnn.pygraph()
    loaded.deserialize(graph.serialize())
    assert loaded.get_inputs()[0].get_name() == json.loads(repr(loaded))["nodes"][0]["name"] == AWKWARD
    assert all(line.isprintable() for line in graph.explain().split("\n"))
    picture = ElementTree.fromstring(graph.explain(format="svg"))
    assert {each.tag.partition("}")[2] for each in picture.iter()} == {"svg", "marker", "path", "rect", "text"}
    assert "<script>" in "".join(picture.itertext())


@pytest.mark.parametrize(
    ("recipe", "masks"),
    [
        (Recipe(), "none"),
        (Recipe(right=0, left=8), "causal, a window of 8 keys to the left (diagonal from the top left)"),
        (Recipe(right=3, bottom_right=True, sink=True), "3 keys to the right (diagonal from the bottom right), sinks"),
        (Recipe(lengths=((1, 2), (3, 4)), dropout="mask"), "lengths for each sequence, dropout by a mask"),
    ],
)
def test_explain_shows_masks_and_says_what_each_field_means(recipe, masks):
    text = as_text(
        build_for(recipe.declare(Builder(DataType.HALF, "packed")).c.lowered(), find_device("interpreter")), ""
    )
    kernels, _, meanings = text.partition("\nFields\n")
    assert f"   masks  {masks}\n" in kernels and "m queries by n keys" in kernels
    assert set(re.findall(r"(?m)^   (\w\w+): ", kernels)) == set(re.findall(r"(?m)^   (\w+): ", meanings))
