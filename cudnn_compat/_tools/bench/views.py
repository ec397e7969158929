"""A record for people: lines for the terminal, a Markdown page and a chart."""

from statistics import median

from ..._rendering import Markdown, Table, aligned_line, markdown_table, svg, tag, text_table
from .record import BANDWIDTH, GROUPS, RATIO_CAP, Cell, Record, Row

_COLUMNS = {
    "case": -28,
    "ours µs": 7,
    "peer µs": 8,
    "ratio": 5,
    "torch µs": 8,
    "of ceiling": 10,
    "launches": 8,
    "host µs": 7,
    "build ms": 9,
    "workspace MiB": 13,
}
HEADING = aligned_line(_COLUMNS, _COLUMNS.values())
LEGEND = (
    "the peer is cuDNN, or for linear/* fla-core; ratio is its time over ours; a pair is ours/the peer's; "
    "the ceiling is a(rithmetic) or b(andwidth)"
)
_HOST_FIGURES = {
    "import_ms": "`import cudnn_compat`, ms",
    "declare_us": "declare an attention graph and take its `key()`, µs",
    "cold_ms": "build with cold caches, ms",
    "warm_ms": "build in a new process with the disk cache warm, ms",
    "resized_ms": "build for another batch, row count or length, ms",
}
_LONGEST_KERNEL_NAME = 100
_CHART_LEFT, _CHART_UNIT, _CHART_LINE = 170, 300, 16


def row_text(record: Record, row: Row, with_plans: bool) -> str:
    """A line for the case, and under it any failures, further plans and kernels."""
    share = record.share(row)
    values = [row.name, *_times(row), f"{share[0]:.0%} {share[1][0]}" if share else "-", *_costs(row, "/")]
    lines = [aligned_line(values, _COLUMNS.values())]
    for cell in row.ours:
        if with_plans and cell.steps:
            lines.append(f"  {cell.plan:<20} {_time(cell):>7} {_ratio(row, cell):>15}  {' | '.join(cell.steps)}")
        lines += _kernel_lines("ours", cell)
    lines += _kernel_lines(row.peer_name, row.peer)
    return "\n".join(lines + [f"  {trouble}" for trouble in _troubles(row)])


def summary_text(record: Record) -> str:
    lines = ["", _ceilings(record)]
    lines += [f"{name}: {value} over {cases}, lowest {lowest}" for name, value, cases, lowest in _score_rows(record)]
    if len(exact := _exact_float(record)) > 1:
        lines.append(text_table(exact))
    for figure, ours, theirs in _host_rows(record):
        lines.append(f"{figure.replace('`', '')}: {ours}" + f"; cuDNN {theirs}" * (theirs != "-"))
    return "\n".join(lines + _host_failures(record))


def to_markdown(record: Record) -> str:
    versions = ", ".join(f"{name} {version}" for name, version in record.machine["packages"].items())
    parts = [f"{_ceilings(record)} Versions: {versions}."]
    if scores := _score_rows(record):
        parts.append(markdown_table([["Group", "Score", "Cases", "Lowest ratio"], *scores]))
    titles = ["Case", "Shape", "Ours µs", "cuDNN µs", "Ratio", "PyTorch µs", "Share of ceiling", "Launches"]
    titles += ["Host µs, ours / cuDNN", "Build ms, ours / cuDNN", "Workspace MiB, ours / cuDNN"]
    for group, heading in GROUPS.items():
        if rows := [row for row in record.rows if row.group == group]:
            table = [[title.replace("cuDNN", rows[0].peer_name) for title in titles]]
            table += [_markdown_row(record, row) for row in rows]
            parts += [f"### {heading.capitalize()}", markdown_table(table)]
    if len(exact := _exact_float(record)) > 1:
        parts += ["### Exact FLOAT", markdown_table(exact)]
    if troubles := [f"- `{row.name}`: {trouble}" for row in record.rows for trouble in _troubles(row)]:
        parts.append("\n".join(troubles))
    if host := _host_rows(record):
        parts += ["### On the host", markdown_table([["Figure", "Ours", "cuDNN"], *host]), *_host_failures(record)]
    return "\n\n".join(parts) + "\n"


def to_svg(record: Record) -> str:
    """A bar for each case: cuDNN's time over ours, or where cuDNN did not run, our share of the ceiling."""
    is_compared = any(row.ratio(row.default) for row in record.rows)
    peers = " or ".join(dict.fromkeys(f"{row.peer_name}'s" for row in record.rows))
    title = f"{peers} time over ours (longer is better)" if is_compared else "Share of the card's ceiling"
    bars_end, par = _CHART_LEFT + round(RATIO_CAP * _CHART_UNIT), _CHART_LEFT + _CHART_UNIT
    parts = [
        tag("text", f"{title}, {record.card}", x=10, y=16, font_size=13, font_weight="bold"),
        tag("text", f"Dark: model layers. Light: the rest. Bars end at {RATIO_CAP}.", x=10, y=31),
    ]
    top = 40
    for row in record.rows:
        share = record.share(row)
        value = row.ratio(row.default) if is_compared else share and share[0]
        length = round(min(value or 0, RATIO_CAP) * _CHART_UNIT)
        parts += [
            tag("text", row.name, x=_CHART_LEFT - 6, y=top + 10, text_anchor="end"),
            tag("rect", x=_CHART_LEFT, y=top, width=length, height=12, fill=_color(row)),
            tag("text", _number(value, 2), x=bars_end + 8, y=top + 10),
        ]
        top += _CHART_LINE
    parts.append(tag("path", d=f"M{par} 36V{top + 2}", stroke="black"))
    parts.append(tag("text", "1.0", x=par, y=top + 15, text_anchor="middle"))
    return svg(bars_end + 60, top + 24, "sans-serif", 11, parts)


def _color(row: Row) -> str:
    return "#35608f" if row.group == "models" else "#9dbad9"


def _number(value: float | None, places: int = 0) -> str:
    return "-" if value is None else f"{value:.{places}f}"


def _time(cell: Cell | None) -> str:
    return "-" if cell is None else _number(cell.device_us, 1) if cell.device_us else cell.status.value


def _ratio(row: Row, cell: Cell | None) -> str:
    return _number(row.ratio(cell), 2)


def _times(row: Row) -> list[str]:
    return [_time(row.default), _time(row.peer), _ratio(row, row.default), _time(row.eager)]


def _costs(row: Row, separator: str) -> list[str]:
    """Our launches; then host time, build time and workspace, each for both libraries."""
    cells = [cell for cell in (row.default, row.peer) if cell]
    return [
        str(len(row.default.steps) or "-") if row.default else "-",
        separator.join(_number(cell.host_us) for cell in cells),
        separator.join(_number(cell.build_ms) for cell in cells),
        separator.join(
            _number(cell.workspace / 2**20, 1) if cell.workspace else _number(cell.workspace) for cell in cells
        ),
    ]


def _troubles(row: Row) -> list[str]:
    cells = [*((f"ours ({cell.plan})", cell) for cell in row.ours), (row.peer_name, row.peer), ("PyTorch", row.eager)]
    troubles = [f"{who} {cell.status.value}: {cell.reason}" for who, cell in cells if cell and cell.reason]
    if row.peer and " + " in row.peer.plan:
        troubles.append("cuDNN refused the single graph, and ran the work as several")
    return troubles


def _kernel_lines(who: str, cell: Cell | None) -> list[str]:
    return [f"    {who:<5} {us:8.1f}  {name[:_LONGEST_KERNEL_NAME]}" for name, us in (cell.kernels if cell else ())]


def _ceilings(record: Record) -> str:
    rates = [
        f"{rate / 1e12:.2f} TB/s" if name == BANDWIDTH else f"{rate / 1e12:.0f} TFLOP/s in {name}"
        for name, rate in record.ceilings.items()
    ]
    return f"{record.card}. Measured ceilings: {', '.join(rates) or 'none'}."


def _score_rows(record: Record) -> list[list[str]]:
    return [
        [name, f"{score.value:.2f}", f"{score.compared} of {score.cases}", f"{score.lowest:.2f} ({score.lowest_case})"]
        for name, score in record.scores().items()
        if score.value
    ]


def _exact_float(record: Record) -> Table:
    """Our default plan beside PyTorch without TF32. Errors are relative, against float64."""
    table = [["Exact FLOAT", "Ours µs", "PyTorch µs", "Ratio", "Our error", "PyTorch's error"]]
    for row in record.rows:
        ours, theirs = row.exact, row.eager
        if ours and theirs and ours.device_us and theirs.device_us:
            ratio = _number(theirs.device_us / ours.device_us, 2)
            table.append([row.name, _time(ours), _time(theirs), ratio, f"{ours.error:.1e}", f"{theirs.error:.1e}"])
    return table


def _host_rows(record: Record) -> list[list[str]]:
    rows = []
    both = [(row.default, row.peer) for row in record.rows if row.is_listed and row.default and row.default.host_us]
    if both:
        sides = ([cell.host_us for cell in cells if cell and cell.host_us] for cells in zip(*both))
        rows.append(
            ["`execute`, median of the listed cases, µs", *(_number(median(s) if s else None, 1) for s in sides)]
        )
    for figure, title in _HOST_FIGURES.items():
        values = record.host.get(figure, {})
        if "ours" in values:
            rows.append([title, _number(values["ours"]), _number(values.get("cudnn"))])
        elif values:
            slowest = max(values, key=values.get)
            text = f"median {median(values.values()):.1f} of {len(values)}, most {values[slowest]:.1f} ({slowest})"
            rows.append([title, text, "-"])
    return [[Markdown(title), *values] for title, *values in rows]


def _host_failures(record: Record) -> list[str]:
    return [f"No host figures for {name}: {reason}" for name, reason in record.host.get("failures", {}).items()]


def _markdown_row(record: Record, row: Row) -> list[str]:
    share = record.share(row)
    return [
        Markdown(f"`{row.name}`"),
        row.shape,
        *_times(row),
        f"{share[0]:.0%} {share[1]}" if share else "-",
        *_costs(row, " / "),
    ]
