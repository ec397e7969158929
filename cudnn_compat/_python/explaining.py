"""A built plan for people to read: which nodes went into which kernel, as text or as an SVG picture."""

import textwrap
from collections import defaultdict
from typing import NamedTuple

from hipdnn_core import Executable, Node, TensorAttributes
from hipdnn_core.internal import describe_masks

from .._rendering import printable, svg, tag

_LINE_HEIGHT, _CHARACTER_WIDTH, _PADDING, _GAP, _MARGIN = 18, 7.9, 10, 24, 90
_WIDEST = 110
_INK = "#35608f"
_ARROW_TIP = (
    '<marker id="tip" viewBox="0 0 8 8" refX="8" refY="4" markerWidth="8" markerHeight="8" orient="auto">'
    f'<path d="M0 0L8 4L0 8z" fill="{_INK}"/></marker>'
)
_MEANINGS = {
    "warps": "the warps (on AMD, wavefronts) of one program, which is one workgroup or thread block",
    "stages": "the depth of the pipeline that loads tiles ahead of their use",
    "splits": "the programs that share one long sum or axis",
    "variant": "the kernel's form, in the words that the knob `variant` takes",
    "waves_per_eu": "the occupancy for which registers were allotted",
    "mfma_size": "the side of the matrix instruction",
    "max_registers": "the limit for each thread",
    "programs": "the size of the grid",
    "shared_memory": "bytes of LDS or shared memory for each program",
    "step": "its number in the knob `steps`",
}


class _Box(NamedTuple):
    title: str
    lines: list[str]
    sources: set[int]
    """The earlier boxes whose results this one reads."""


def as_text(executable: Executable, plan_name: str) -> str:
    lines = _heading(executable, plan_name)
    for box in _boxes(executable):
        lines += ["", box.title, *(f"   {line}" for line in box.lines)]
    used = {key for step in executable.plan.explain() for key in step.details}
    if meanings := [f"   {key}: {meaning}" for key, meaning in _MEANINGS.items() if key in used]:
        lines += ["", "Fields", *meanings]
    return "\n".join(map(printable, lines))


def as_svg(executable: Executable, plan_name: str) -> str:
    heading, boxes = _heading(executable, plan_name), _boxes(executable)
    lines = [*heading, *(line for box in boxes for line in (box.title, *box.lines))]
    width = round(_CHARACTER_WIDTH * max(len(_fitted(line)) for line in lines)) + 2 * _PADDING
    parts, top, spans = _svg_lines(heading, 0), _LINE_HEIGHT * len(heading) + _GAP, []
    for box in boxes:
        height = _LINE_HEIGHT * (1 + len(box.lines)) + 2 * _PADDING
        parts.append(tag("rect", x=_MARGIN, y=top, width=width, height=height, rx=6, fill="#eef4fb", stroke=_INK))
        parts += _svg_lines([box.title, *box.lines], top)
        spans.append((top, top + height))
        parts += [_svg_arrow(spans[source][1], top) for source in sorted(box.sources)]
        top += height + _GAP
    return svg(_MARGIN + width + _GAP, top, "monospace", 13, [_ARROW_TIP, *parts])


def _heading(executable: Executable, plan_name: str) -> list[str]:
    plan = executable.plan
    return [
        f"graph {executable.graph.name!r} on {executable.device}",
        f"plan {plan_name}: {len(plan.explain())} kernel(s), {plan.workspace_size} bytes of workspace",
    ]


def _boxes(executable: Executable) -> list[_Box]:
    graph, steps = executable.graph, executable.plan.explain()
    named, readers = defaultdict(list), defaultdict(set)
    for node in graph.nodes:
        named[node.name].append(node)
        for each in node.inputs.values():
            readers[each].add(node)
    boxes: list[_Box] = []
    written_in: dict[TensorAttributes, int] = {}
    for number, step in enumerate(steps):
        names = list(dict.fromkeys(step.nodes))
        nodes = dict.fromkeys(named[name][0] for name in names if len(named[name]) == 1)
        lines = [f"node   {name!r}" + (f": {_op(named[name][0])}" if len(named[name]) == 1 else "") for name in names]
        lines += [f"masks  {describe_masks(node)}" for node in nodes if node.op.name.startswith("sdpa")]
        reads = dict.fromkeys(t for node in nodes for t in node.inputs.values() if graph.producers.get(t) not in nodes)
        writes = [t for node in nodes for t in node.outputs.values() if not t.is_virtual or readers[t] - nodes.keys()]
        if len(nodes) == len(names):  # a name that several nodes share does not tell which of them is here
            lines += [f"reads  {_tensor(each)}" for each in reads] + [f"writes {_tensor(each)}" for each in writes]
        lines += [f"{key}: {value}" for key, value in step.details.items()]
        lines += textwrap.wrap(step.legend, _WIDEST, initial_indent="tile   ", subsequent_indent="       ")
        sources = {written_in[each] for each in (*reads, *writes) if each in written_in}
        boxes.append(_Box(f"{number + 1}. {step.kernel}", lines, sources))
        written_in |= dict.fromkeys(writes, number)
    placed = {name for step in steps for name in step.nodes}
    if idle := [f"node   {node.name!r}: {_op(node)}" for node in graph.nodes if node.name not in placed]:
        boxes.append(_Box("No kernel of their own", idle, set()))
    return boxes


def _op(node: Node) -> str:
    return f"{node.op.name} {node.attr('operation').name}" if node.op.name == "pointwise" else node.op.name


def _tensor(each: TensorAttributes) -> str:
    name = f"{each.name!r} " if each.name else ""
    return f"{name}uid {each.uid}: {each.dtype.name} {list(each.dims)}{', virtual' * each.is_virtual}"


def _fitted(line: str) -> str:
    line = printable(line)
    return line if len(line) <= _WIDEST else line[: _WIDEST - 3] + "..."


def _svg_lines(lines: list[str], top: int) -> list[str]:
    """The first is bold."""
    left, baseline = _MARGIN + _PADDING, top + _PADDING + 13
    return [
        tag("text", _fitted(line), x=left, y=baseline + _LINE_HEIGHT * place, font_weight="normal" if place else "bold")
        for place, line in enumerate(lines)
    ]


def _svg_arrow(bottom: int, top: int) -> str:
    """Straight down to the next box, and round the margin to a later one."""
    start, end, left = bottom - _PADDING, top + _PADDING, max(_MARGIN - 30 - (top - bottom) // 10, 0)
    straight, curved = (
        f"M{_MARGIN + 40} {bottom}V{top}",
        f"M{_MARGIN} {start}C{left} {start} {left} {end} {_MARGIN} {end}",
    )
    return tag("path", d=straight if top - bottom == _GAP else curved, fill="none", stroke=_INK, marker_end="url(#tip)")
