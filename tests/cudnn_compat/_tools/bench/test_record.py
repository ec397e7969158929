from xml.etree import ElementTree

import pytest

from cudnn_compat._tools.bench import views
from cudnn_compat._tools.bench.record import Cell, Record, Row
from cudnn_compat._tools.cli import main
from cudnn_compat._tools.trials import Status


def cells(times):
    return [Cell("p", Status.MATCHED, device_us=us) if us else Cell("p", Status.REFUSED, "no engine") for us in times]


def row(name, family, ours, cudnn, is_listed=True, flops=0):
    return Row(name, "shape", family, is_listed, flops, 100_000, "BFLOAT16", cells(ours), cells(cudnn))


@pytest.fixture
def record():
    rows = [
        row("gemm/a", "matmul", [100, 1], [90, None, 50], flops=8 * 10**6),
        row("conv/stem", "convolution", [10], [1000]),
        row("conv/b", "convolution", [10], [8]),
        row("conv/c", "convolution", [None], [8]),
        row("gemm/d", "matmul", [10], [12], is_listed=False),
        row("gemm/e", "matmul", [10], [None], is_listed=False),
    ]
    return Record({"packages": {"torch": "2"}}, "Card <1>", {"BFLOAT16": 1e11, "bytes": 2e10}, rows)


def test_scores_take_our_default_plan_cudnns_best_and_capped_ratios(record):
    assert {name: tuple(score) for name, score in record.scores().items()} == {
        "listed workloads": (pytest.approx((0.5 * 1.5 * 0.8) ** (1 / 3)), 3, 4, 0.5, "gemm/a"),
        "matmul": (pytest.approx(0.5), 1, 1, 0.5, "gemm/a"),
        "convolution": (pytest.approx(0.8), 1, 2, 0.8, "conv/b"),
        "other shapes": (pytest.approx(1.2), 1, 2, 1.2, "gemm/d"),
    }


def test_the_share_is_of_the_ceiling_that_binds(record):
    assert record.share(record.rows[0]) == (pytest.approx(0.8), "arithmetic")
    assert record.share(record.rows[1]) == (pytest.approx(0.5), "bandwidth")
    assert record.share(record.rows[3]) is None


def test_a_stored_record_becomes_a_table_and_a_chart(record, tmp_path, capsys):
    (tmp_path / "run.json").write_text(record.to_json())
    assert Record.load(tmp_path / "run.json") == record
    assert main(["bench", "--report", str(tmp_path / "run.json"), "--svg", str(tmp_path / "chart.svg")]) == 0
    page = capsys.readouterr().out
    assert "| `gemm/a` | shape | 100.0 | 50.0 | 0.50 | - | 80% arithmetic |" in page
    assert "| listed workloads | 0.84 | 3 of 4 | 0.50 (gemm/a) |" in page
    assert "- `gemm/e`: cuDNN refused: no engine" in page
    bars = ElementTree.parse(tmp_path / "chart.svg").findall("{*}rect[@y]")
    assert [int(bar.get("width")) for bar in bars] == [150, 450, 240, 0, 360, 0]


def test_without_cudnn_the_chart_shows_shares(record):
    for each in record.rows:
        each.cudnn = []
    assert "Share of the card" in views.to_svg(record)
    assert "Score" not in views.to_markdown(record)


@pytest.mark.parametrize("text", ["", "[]", '{"rows": [{}]}', '{"rows": 1}'])
def test_another_file_is_refused(text, tmp_path, capsys):
    (tmp_path / "other.json").write_text(text)
    assert main(["bench", "--report", str(tmp_path / "other.json")]) == 2
    assert "is not from `bench --json`" in capsys.readouterr().err
