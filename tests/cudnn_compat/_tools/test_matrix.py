import json
import re
import subprocess
from html import unescape
from pathlib import Path

import pytest

from cudnn_compat._tools.cli import main

DOCS = Path(__file__).parents[3] / "docs"
MARKUP = "<script>document.title = 'ran'</script> a|b $rows"
MI300 = "MI300X, MI300A, MI325X (gfx942)"
RECORD = {
    "columns": {
        "Card": {
            "setup": MARKUP,
            "cases": {
                "matmul/deep HALF packed": "matched",
                "matmul/deep HALF padded": f"refused: {MARKUP}",
                "matmul/deep FLOAT packed": "matched",
                "matmul/deep BFLOAT16 packed": "matched",
                "sdpa/causal HALF packed": "wrong: output 4 is off",
            },
        },
        "gfx942": {"setup": "no device", "cases": {"sdpa/causal HALF packed": "compiled"}},
    },
    "suites": [
        {
            "title": "Their tests",
            "setup": "a card",
            "files": [{"file": f"test_{n}.py", "passed": n, "failed": 1, "skipped": 0} for n in (3, 4)],
        }
    ],
}


@pytest.fixture
def record(tmp_path):
    (tmp_path / "record.json").write_text(json.dumps(RECORD))
    return tmp_path / "record.json"


def render(kind, folder, *records):
    assert main(["matrix", "--load", *map(str, records), f"--{kind}", str(folder / "out")]) == 0
    return (folder / "out").read_text()


def test_each_cell_says_what_was_done(record, capsys):
    assert main(["matrix", "--load", str(record)]) == 0
    lines = [re.split(r"  +", line) for line in capsys.readouterr().out.splitlines()]
    assert lines[:4] == [
        ["Op", "Option", "Types", "Card", MI300],
        ["matmul", "deep", "BFLOAT16 FLOAT", "matched", "not tried"],
        ["matmul", "deep", "HALF", "matched in 1, refused in 1 (1)", "not tried"],
        ["sdpa", "causal", "HALF", "wrong (2)", "compiled"],
    ]
    assert ["2", "output 4 is off"] in lines
    assert ["All", "7", "2", "0"] in lines


def test_a_card_has_one_answer_from_the_strongest_evidence(tmp_path, capsys):
    evidence = {
        "gfx942": {
            "a/card HALF packed": "compiled",
            "a/emulated HALF padded": "compiled",
            "a/built HALF packed": "compiled",
        },
        "Emulated gfx942": {
            "a/card HALF packed": "matched",
            "a/emulated HALF packed": "matched",
            "a/built HALF packed": "not tried: the emulator lacks v_x",
        },
        "AMD Instinct MI300X (gfx942)": {"a/card HALF packed": "wrong: output 3"},
    }
    options = []
    for number, (heading, cases) in enumerate(evidence.items()):
        (path := tmp_path / f"{number}.json").write_text(
            json.dumps({"columns": {heading: {"setup": "", "cases": cases}}})
        )
        options += ["--load", str(path)]
    assert main(["matrix", *options]) == 0
    lines = [re.split(r"  +", line) for line in capsys.readouterr().out.splitlines()]
    assert [line[-1] for line in lines[:4]] == [MI300, "compiled", "wrong (1)", "matched (emulator)"]
    assert lines[-1] == [MI300, "1 of 3 went wrong. 1 matched in an emulator, 1 only compiled."]


def test_markdown_shows_reasons_as_text(record, tmp_path):
    assert r"| 1 | \<script\>document.title = 'ran'\</script\> a\|b \$rows |" in render("markdown", tmp_path, record)


def test_a_run_adds_its_columns_to_a_loaded_record(record):
    options = ["--on", "cpu", "--on", "gfx942", "-k", "matmul/batch_*", "--type", "half", "--layout", "packed", "-j1"]
    assert main(["matrix", "--load", str(record), "--json", str(record), *options]) == 0
    columns, case = json.loads(record.read_text())["columns"], "matmul/batch_broadcast HALF packed"
    assert columns["Card"] == RECORD["columns"]["Card"]
    assert columns["CPU"]["cases"] == {case: "ran"}
    assert columns["gfx942"]["cases"] == {"sdpa/causal HALF packed": "compiled", case: "compiled"}


@pytest.mark.parametrize(
    "text",
    [
        "",
        "[]",
        '{"cases": {}}',
        '{"columns": {"a": {"setup": "", "cases": {"a/b HALF packed": "<b>fine"}}}}',
        '{"suites": [{"title": "", "setup": "", "files": [{"file": "", "passed": "1", "failed": 0, "skipped": 0}]}]}',
    ],
)
def test_what_is_no_record_is_refused(text, record, capsys):
    record.write_text(text)
    assert main(["matrix", "--load", str(record)]) == 2
    assert "record.json is not a record" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--on", "mi300"], "the device 'mi300' is not"),
        (["--on", "cpu", "-k", "matmull"], "no row matches 'matmull'"),
        (["--on", "cpu", "-k", "matmul/deep", "--type", "INT8"], "no selected row has"),
    ],
)
def test_a_selection_of_nothing_is_an_error(options, message, capsys):
    assert main(["matrix", *options]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("form", ["markdown", "html"])
def test_a_records_notes_are_shown_as_text(form, tmp_path):
    (record := tmp_path / "record.json").write_text(json.dumps({"notes": ["Of an earlier release <script>x"]}))
    page = render(form, tmp_path, record)
    assert "Of an earlier release" in page
    assert " <script>x" not in page


def test_the_published_matrix_is_that_of_the_recorded_runs(tmp_path):
    generated = render("markdown", tmp_path, *sorted(DOCS.glob("results/*.json")))
    assert (DOCS / "compatibility.md").read_text() == generated


USER = """<script>
addEventListener("pageshow", () => {
  const seen = [];
  for (const settings of %s) {
    document.forms[0].reset();
    for (const [id, value] of Object.entries(settings)) document.getElementById(id).value = value;
    document.getElementById("search").dispatchEvent(new Event("input", {bubbles: true}));
    const visible = [...document.querySelectorAll("#cases tbody tr")].filter(row => row.offsetHeight);
    const names = visible.map(row => row.cells[0].innerText + " " + row.cells[2].innerText);
    seen.push([document.getElementById("shown").value, ...names]);
  }
  const reason = document.querySelector("details").lastChild.textContent;
  document.body.textContent = JSON.stringify({seen, reason, title: document.title});
});
</script>"""


@pytest.mark.slow
def test_the_page_filters_in_a_browser(record, tmp_path):
    steps = [
        ({"search": "DEEP bfloat"}, ["1 of 4 rows", "matmul BFLOAT16"]),
        ({"search": "is off"}, ["1 of 4 rows", "sdpa HALF"]),
        ({"type": "HALF"}, ["2 of 4 rows", "matmul HALF", "sdpa HALF"]),
        ({"type": "FLOAT"}, ["1 of 4 rows", "matmul FLOAT"]),
        ({"result": "refused"}, ["1 of 4 rows", "matmul HALF"]),
        ({"result": "compiled", "column": MI300}, ["1 of 4 rows", "sdpa HALF"]),
        ({"result": "compiled", "column": "Card"}, ["0 of 4 rows"]),
    ]
    html, page = render("html", tmp_path, record), tmp_path / "page.html"
    assert re.findall(r'(?:src|href)="([^"]*)|url\(', html) == ["data:,"]
    page.write_text(html + USER % json.dumps([settings for settings, _ in steps]))
    offline = ["--disable-background-networking", "--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND"]
    browser = ["chromium", "--headless", "--no-sandbox", f"--user-data-dir={tmp_path / 'profile'}", *offline]
    shown = subprocess.run([*browser, "--dump-dom", page.as_uri()], capture_output=True, text=True, timeout=120).stdout
    answer = json.loads(unescape(re.search(r"<body>(.*)</body>", shown, re.DOTALL)[1]))
    assert answer == {"seen": [rows for _, rows in steps], "reason": MARKUP, "title": "cudnn-compat: compatibility"}
