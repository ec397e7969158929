import json
import os
import sys
import tarfile
import textwrap
import zipfile
from pathlib import Path

import pytest

from cudnn_compat._tools.cli import main
from cudnn_compat._tools.divergences import DIVERGENCES
from cudnn_compat._tools.scan import rules
from cudnn_compat._tools.scan.files import scan_source
from cudnn_compat._tools.scan.findings import Kind
from cudnn_compat._tools.scan.sources import Search

# A line that must be reported ends in `# KIND NAME`; no other line may be.
PROGRAMS = {
    "aliases": """
        import cudnn as nv, importlib
        from cudnn import data_type as types, NSA as sparse  # unsupported cudnn.NSA
        import cudnn.frost.kernels  # unsupported cudnn.frost
        late = importlib.import_module("cudnn")
        kinds = late.data_type
        kinds.UINT32  # unsupported cudnn.data_type.UINT32
        types.HALF.name, nv.backend_version().real, nv.datatypes.is_torch_available(), nv.__version__.split(".")
        types.INT8x32  # differs cudnn.data_type.INT8x32
        sparse.attend(1)  # unsupported cudnn.NSA
        getattr(nv, "gemm_swiglu_wrapper_sm100")  # unsupported cudnn.gemm_swiglu_wrapper_sm100
        print(nv.brand_new_kernel(1).x)  # unsupported cudnn.brand_new_kernel
    """,
    "graphs": """
        import cudnn_compat as cudnn
        from cudnn.graph import jit
        made = cudnn.pygraph(sm_count=4)  # differs cudnn.pygraph(sm_count)
        made.conv_fprop(x, w, padding=[1, 1], name="c").set_output(True)
        made.winograd(q)  # unsupported graph.winograd
        made.sdpa(q, k, v,
            key_mask=m)  # unsupported graph.sdpa(key_mask)
        made.mine = 1
        print(made.mine)  # differs graph.mine
        with cudnn.graph(handle) as (built, _), cudnn.Graph() as wrapped:
            built.matmul(a, b, transposed=True)  # unsupported graph.matmul(transposed)
            wrapped.set_io_tuples([], [])
            wrapped.made_up()  # unsupported graph.made_up
        def helper(graph, typed: cudnn.pygraph, model):
            graph.kda(q), graph.sdpa(q, key_mask=m)  # unsupported graph.sdpa(key_mask)
            graph.replay(), model.kda(q), model.add(1, alpha=2)
            model.sdpa(q, key_mask=m)  # unsupported graph.sdpa(key_mask)
            typed.serialize()  # differs graph.serialize
        class Layer:
            def run(self):
                self.plan.sdpa(x, key_mask=m)  # unsupported graph.sdpa(key_mask)
            def __init__(self):
                self.plan = cudnn.pygraph()
    """,
    "scopes": """
        def early():
            return cudnn.NSA  # unsupported cudnn.NSA
        try:
            import cudnn
        except ImportError:
            cudnn = None
        def shadowed(cudnn):
            return cudnn.NSA
        def rebound():
            graph = cudnn.pygraph()
            graph = torch.cuda.CUDAGraph()
            graph.replay()
        def other():
            import torch.backends.cudnn as cudnn
            cudnn.benchmark
        def after():
            return [cudnn.NSA for _ in "cudnn.frost"]  # unsupported cudnn.NSA
    """,
    "probes": """
        from cudnn import *
        import cudnn
        if hasattr(cudnn, "NSA"):
            cudnn.NSA()  # differs cudnn.NSA
        getattr(cudnn, "_pybind_module", None)
        heur_mode.C  # unsupported cudnn.heur_mode.C
    """,
    "guards": """
        import cudnn, torch
        from torch.cuda import get_device_properties as properties
        if torch.cuda.get_device_capability()[0] >= 9:  # guard torch.cuda.get_device_capability
            card = properties(0)
            print(card.name, card.major)  # guard torch.cuda.get_device_properties().major
    """,
    "fnuz": """
        import cudnn, torch
        weights.to(torch.float8_e4m3fn)
        weights.to(torch.float8_e4m3fnuz)  # differs torch.float8_e4m3fnuz
    """,
    "pytorch": """
        import torch
        from .compat import SDPBackend, aten
        with torch.nn.attention.sdpa_kernel(
            [SDPBackend.MATH, SDPBackend.CUDNN_ATTENTION]):  # served torch.nn.attention.SDPBackend.CUDNN_ATTENTION
            torch.backends.cuda.enable_cudnn_sdp(False)
        torch.backends.cuda.enable_cudnn_sdp(wanted)  # served torch.backends.cuda.enable_cudnn_sdp
        torch.backends.cuda.sdp_kernel(enable_cudnn=False)
        torch.backends.cuda.sdp_kernel(enable_cudnn=True)  # served sdp_kernel(enable_cudnn)
        aten._cudnn_attention_forward.default(q)  # served torch.ops.aten._cudnn_attention_forward
        y = torch.cudnn_convolution_relu(x)  # served torch.cudnn_convolution_relu
        print(y.shape)
        torch.cudnn_batch_norm(x)  # unsupported torch.cudnn_batch_norm
        model.set_attention_backend("_native_cudnn")  # served '_native_cudnn'
        use_cudnn = torch.cuda.get_device_capability() > 9  # guard torch.cuda.get_device_capability
        use_flash = torch.cuda.get_device_capability() > 8
        self.cudnn_convolution(x), graph.serialize(), torch.float8_e4m3fnuz, torch.cudnn_is_acceptable(x), "cudnn"
    """,
    "jax": """
        import jax
        from jax._src.cudnn import fused  # unsupported jax._src.cudnn.fused
        def attend(q, how="cudnn"):  # unsupported implementation='cudnn'
            "cudnn"
            return jax.nn.dot_product_attention(q, q, q, implementation=how)
    """,
    "native": """
        import ctypes, cupyx.cudnn  # unsupported cupyx.cudnn
        ctypes.CDLL("libcudnn.so.9")  # unsupported libcudnn.so.9
        Extension("mine", libraries=["cudart", "cudnn"])  # unsupported Extension('cudnn')
        load_inline("mine", "#include<cudnn.h>")  # unsupported #include<cudnn.h>
        nn.dot_product_attention(q, implementation="cudnn")  # unsupported implementation='cudnn'
        print("we need no libcudnn.so here")
    """,
    "own methods": """
        import cudnn
        from .tasks import TaskGraph
        class Runner:
            def serialize(self, graph):
                graph.serialize(), self.graph_runner._execute()
                task_graph = TaskGraph()
                task_graph._execute()
                graph._make_tensor()  # unsupported graph._make_tensor
    """,
    "not cudnn": """
        import torch, graph
        from torch.backends import cudnn
        from . import cudnn as local
        cudnn.benchmark, local.NSA, graph.winograd(), torch.cuda.get_device_capability()
    """,
}


def scan_file(path):
    """Without the line that says that the file imports cudnn."""
    (source,) = Search().sources([path])
    ((_, findings),) = scan_source(source, Search())
    return [each for each in findings if each.name != "import cudnn"]


def scanned(capsys, *arguments):
    status = main(["scan", *map(str, arguments)])
    return status, capsys.readouterr().out


@pytest.mark.parametrize("name", PROGRAMS)
def test_just_the_marked_lines_are_reported(tmp_path, name):
    source = textwrap.dedent(PROGRAMS[name])
    (tmp_path / "program.py").write_text(source)
    marked = [(n, *line.partition("  # ")[2].split()) for n, line in enumerate(source.split("\n"), 1) if "  # " in line]
    assert [(each.line, each.kind, each.name) for each in scan_file(tmp_path / "program.py")] == marked


def test_a_notebook_is_read_across_cells_and_around_magics(tmp_path):
    cells = [
        "!pip install x \\\n  y\nimport cudnn as c",
        "%%bash\nc.NSA &&",
        "def (",
        "%%time\nx = !ls\n%time c.NSA\nc?",
    ]
    cells = [{"cell_type": "code", "source": cell.splitlines(keepends=True)} for cell in cells]
    (tmp_path / "n.ipynb").write_text(json.dumps({"cells": [{"cell_type": "markdown", "source": "c.NSA"}, *cells]}))
    found = [(each.cell, each.line, each.kind) for each in scan_file(tmp_path / "n.ipynb")]
    assert found == [(4, 1, "unreadable"), (5, 3, "unsupported")]


def notebook(path, *cells):
    path.write_text(json.dumps({"cells": [{"cell_type": "code", "source": cell} for cell in cells]}))
    return path


@pytest.mark.parametrize(
    ("cell", "line"),
    [
        ("t = %timeit -o -n 10 -r3 c.NSA()", 1),
        ("\n\n%prun -s cumulative c.NSA()", 3),
        ("%%python\nimport cudnn\ncudnn.NSA", 3),
        ("\n%%capture out\n%%time\n\nc.NSA", 5),
        ("%%timeit -n1 x = c.NSA\ny", 1),
        ("%%writefile train.py\nfrom cudnn import NSA", 2),
        ("%%writefile kernel.cu\n\n#include <cudnn.h>", 3),
        ("a, b = !ls\nc.NSA", 2),
        ("%ls\nsame = (1\n    != 2\n    % 3)\nc.NSA", 5),
        ("!pip install \\\n  x \\\n  y\n%time c.NSA\n", 4),
        ("for n in range(3):\n    !ls\n    %time y = c.NSA", 3),
        (">>> await f()\n>>> c.NSA", 2),
    ],
)
def test_code_in_and_after_magics_is_found_on_its_line(tmp_path, cell, line):
    found = scan_file(notebook(tmp_path / "n.ipynb", "import cudnn as c", cell))
    assert [(each.cell, each.line, each.kind) for each in found] == [(2, line, "unsupported")]


def test_without_ipython_a_cell_with_magics_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "IPython.core.inputtransformer2", None)
    plain, magic = scan_file(notebook(tmp_path / "n.ipynb", "from cudnn import NSA", "%time NSA()"))
    assert (plain.kind, magic.kind, "[notebooks]" in magic.message) == ("unsupported", "unreadable", True)


def test_cpp_names_are_listed_with_their_counterparts(tmp_path, capsys):
    (tmp_path / "a.cu").write_text(
        """#include <cudnn_frontend.h>
        namespace nv = cudnn_frontend;  /* nv::Gone
        */ auto graph = std::make_shared<nv::graph::Graph>(); puts("nv::Gone");
        graph->set_io_data_type(nv::DataType_t::HALF);
        auto old = nv::OperationBuilder(); values.push_back(1);"""
    )
    status, text = scanned(capsys, tmp_path)
    assert status == 1
    assert [line.partition("a.cu:")[2] for line in text.splitlines() if "a.cu:" in line] == [
        "1: unsupported: #include <cudnn_frontend.h>",
        "5: unsupported: cudnn_frontend::OperationBuilder",
        "3: call: cudnn_frontend::graph::Graph -> fe.graph.Graph",
        "4: call: .set_io_data_type() -> Graph.set_io_data_type()",
        "4: call: cudnn_frontend::DataType_t::HALF -> fe.DataType_t.HALF",
    ]


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ('// cuDNN\r#include "cudnn.h"\r', ['#include "cudnn.h"']),
        ("CHECK(cudnnCreate(&handle));", ["cudnnCreate"]),
        ("auto y = at::cudnn_convolution(x);", ["at::cudnn_convolution"]),
        ('/* cudnnCreate(&h) */ puts("cudnnCreate()"); bool cudnnEnabled;', []),
    ],
)
def test_cpp_that_calls_the_library_is_out_of_reach(tmp_path, text, names):
    (tmp_path / "a.cc").write_bytes(text.encode())
    assert [each.name for each in scan_file(tmp_path / "a.cc")] == names


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("new.py", b"import cudnn\ndef f[T](x) -> $: ..."),
        ("wide.cpp", "#include <cudnn.h>".encode("utf-16")),
        ("wide.py", "import cudnn".encode("utf-16")),
        ("cut.whl", b"PK\3\4"),
        ("cut.tar.gz", b"\x1f\x8b\x08\0"),
    ],
)
def test_what_was_not_read_does_not_pass(tmp_path, capsys, name, data):
    (tmp_path / name).write_bytes(data)
    status, text = scanned(capsys, tmp_path)
    assert (status, f"{name}:" in text, "The scan is incomplete" in text) == (2, True, True)


def test_wheels_and_source_archives_are_read(tmp_path, capsys):
    members = {
        "pkg/a.py": b"import torch\ntorch.cudnn_convolution",
        "pkg/_C.cpython-311.so": b"\x7fELF\0libcudnn.so.9\0",
        "pkg/tests/b.py": b"import cudnn.frost",
        "bin/train": b"#!/usr/bin/env python3\nimport cudnn",
        "LICENSE": b"import cudnn.frost",
    }
    with zipfile.ZipFile(tmp_path / "pkg.whl", "w", zipfile.ZIP_DEFLATED) as wheel:
        for name, data in members.items():
            wheel.writestr(name, data)
    with tarfile.open(tmp_path / "all.tar.gz", "w:gz") as archive:
        archive.add(tmp_path / "pkg.whl", "wheels/pkg.whl")
    status, text = scanned(capsys, "--json", "--exclude", "tests/", tmp_path)
    found = [(os.path.relpath(each["file"], tmp_path), each["kind"]) for each in json.loads(text)["findings"]]
    inside = [("pkg/a.py", "served"), ("pkg/_C.cpython-311.so", "unsupported"), ("bin/train", "served")]
    assert found == [
        (f"{top}/{name}", kind) for top in ("all.tar.gz/wheels/pkg.whl", "pkg.whl") for name, kind in inside
    ]
    assert status == 1


def test_only_files_that_mention_cudnn_are_parsed(tmp_path, capsys, monkeypatch):
    (tmp_path / "old.py").write_text("print 'hello'")
    (tmp_path / "third_party").mkdir()
    (tmp_path / "third_party" / "a.py").write_text("import cudnn.frost")
    monkeypatch.chdir(tmp_path)
    for pattern in ("third_party", "./third_party/", "third*", tmp_path / "third_party"):
        status, text = scanned(capsys, ".", "--exclude", pattern)
        assert (status, text.startswith("Nothing here uses cuDNN")) == (0, True)
    assert scanned(capsys, ".", "--exclude", "party")[0] == 1


def test_unreadable_files_are_named_and_nothing_is_run(tmp_path, capsys):
    bad = {"a.py": b"def (", "b.py": b"\xff\0", "c.ipynb": b"[]", "d.ipynb": b"{", "e.py": b"x" + b"+x" * 100_000}
    for name, data in bad.items():
        (tmp_path / name).write_bytes(data + b" # cudnn")
    os.mkfifo(tmp_path / "f.py")
    (tmp_path / "g.py").symlink_to("nowhere")
    (tmp_path / "loop").symlink_to(tmp_path)
    (tmp_path / "z.py").write_text(f"\ufeffimport cudnn\r\nopen({str(tmp_path / 'ran')!r}, 'w')\r\ncudnn.NSA\r\n")
    status, text = scanned(capsys, "--json", tmp_path, tmp_path / "z.py")
    found = [(Path(each["file"]).name, each["kind"]) for each in json.loads(text)["findings"]]
    assert found == [
        *((name, "unreadable") for name in [*bad, "f.py", "g.py"]),
        ("z.py", "served"),
        ("z.py", "unsupported"),
    ]
    assert (status, json.loads(text)["findings"][-1]["line"], (tmp_path / "ran").exists()) == (1, 3, False)


def test_the_exit_status_tells_clean_from_mistyped(tmp_path, capsys):
    (tmp_path / "odd\n\x1b.py").write_text("import cudnn\ncudnn.pygraph().serialize()")
    (tmp_path / "env").mkdir()
    (tmp_path / "env" / "pyvenv.cfg").touch()
    (tmp_path / "env" / "theirs.py").write_text("import cudnn.frost")
    status, text = scanned(capsys, tmp_path)
    assert (status, text.splitlines()[-1]) == (0, "1 file(s): 0 unsupported, 1 differs, 1 served")
    assert text.splitlines()[1] == f"{tmp_path}/odd\\n\\x1b.py:2: differs: graph.serialize"
    assert f"scan it): {tmp_path / 'env'}" in text
    assert scanned(capsys, tmp_path / "missing")[0] == 2


def test_a_suffix_may_be_in_capitals(capsys, tmp_path):
    cell = {"cell_type": "code", "source": ["from cudnn import NSA"]}
    (tmp_path / "A.IPYNB").write_text(json.dumps({"cells": [cell]}))
    assert scanned(capsys, tmp_path)[0] == 1


def test_our_examples_scan_clean(capsys):
    assert scanned(capsys, Path(__file__).parents[4] / "examples")[0] == 0


@pytest.mark.parametrize("row", DIVERGENCES, ids=lambda row: row.subject[:30])
def test_what_the_table_calls_absent_is_absent_and_the_rest_exists(row):
    for pattern in row.patterns.split():
        path, _, keyword = pattern.rstrip(")").partition("(")
        if "*" not in pattern and path.startswith(("cudnn.", "graph.")):
            found = rules._resolve(path)
            exists = found is not rules._ABSENT and (not keyword or rules._takes(found, keyword))
            assert exists == (row.kind is not Kind.UNSUPPORTED), pattern
