import json
import os
import textwrap
from pathlib import Path

import pytest

from cudnn_compat._tools.cli import main
from cudnn_compat._tools.divergences import DIVERGENCES
from cudnn_compat._tools.scan import rules
from cudnn_compat._tools.scan.files import scan_file
from cudnn_compat._tools.scan.findings import Kind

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
        made.gdn(q)  # unsupported graph.gdn
        made.sdpa(q, k, v,
            key_mask=m)  # unsupported graph.sdpa(key_mask)
        made.mine = 1
        print(made.mine)  # differs graph.mine
        with cudnn.graph(handle) as (built, _), cudnn.Graph() as wrapped:
            built.matmul(a, b, transposed=True)  # unsupported graph.matmul(transposed)
            wrapped.set_io_tuples([], [])
            wrapped.made_up()  # unsupported graph.made_up
        def helper(graph, typed: cudnn.pygraph, model):
            graph.kda(q)  # unsupported graph.kda
            graph.replay(), model.kda(q), model.add(1, alpha=2)
            model.sdpa(q, key_mask=m)  # unsupported graph.sdpa(key_mask)
            typed.serialize()  # differs graph.serialize
        class Layer:
            def run(self):
                self.plan.mamba2(x)  # unsupported graph.mamba2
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
    "not cudnn": """
        import torch, graph
        from torch.backends import cudnn
        from . import cudnn as local
        cudnn.benchmark, local.NSA, graph.gdn(), torch.cuda.get_device_capability()
    """,
}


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
    assert [line.removeprefix(f"{tmp_path}/a.cu:").partition(": It")[0] for line in text.splitlines()[:-1]] == [
        "3: call: cudnn_frontend::graph::Graph -> fe.graph.Graph",
        "4: call: .set_io_data_type() -> Graph.set_io_data_type()",
        "4: call: cudnn_frontend::DataType_t::HALF -> fe.DataType_t.HALF",
        "5: unsupported: cudnn_frontend::OperationBuilder",
    ]


def test_unreadable_files_are_named_and_nothing_is_run(tmp_path, capsys):
    bad = {"a.py": b"def (", "b.py": b"\xff\0", "c.ipynb": b"[]", "d.ipynb": b"{", "e.py": b"x" + b"+x" * 100_000}
    for name, data in bad.items():
        (tmp_path / name).write_bytes(data)
    os.mkfifo(tmp_path / "f.py")
    (tmp_path / "g.py").symlink_to("nowhere")
    (tmp_path / "loop").symlink_to(tmp_path)
    (tmp_path / "z.py").write_text(f"\ufeffimport cudnn\r\nopen({str(tmp_path / 'ran')!r}, 'w')\r\ncudnn.NSA\r\n")
    status, text = scanned(capsys, "--json", tmp_path, tmp_path / "z.py")
    found = [(Path(each["file"]).name, each["kind"]) for each in json.loads(text)["findings"]]
    assert found == [*((name, "unreadable") for name in [*bad, "f.py", "g.py"]), ("z.py", "unsupported")]
    assert (status, json.loads(text)["findings"][-1]["line"], (tmp_path / "ran").exists()) == (1, 3, False)


def test_the_exit_status_tells_clean_from_mistyped(tmp_path, capsys):
    (tmp_path / "odd\n\x1b.py").write_text("import cudnn\ncudnn.pygraph().serialize()")
    (tmp_path / "env").mkdir()
    (tmp_path / "env" / "pyvenv.cfg").touch()
    (tmp_path / "env" / "theirs.py").write_text("import cudnn.frost")
    status, text = scanned(capsys, tmp_path)
    assert (status, text.splitlines()[1]) == (0, "1 file(s): 0 unsupported, 1 differs")
    assert text.startswith(f"{tmp_path}/odd\\n\\x1b.py:2: differs: graph.serialize: ")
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
