"""Tables and pictures for people. Whatever is put in stays text."""

import re
from collections.abc import Iterable, Sequence
from html import escape

Table = Sequence[Sequence[object]]
"""The headings, then the lines."""


class Markdown(str):
    """A cell that is Markdown already, and so is not escaped."""


def printable(line: str) -> str:
    """With escapes for the characters that a terminal would obey."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in line)


def aligned_line(values: Iterable[object], widths: Iterable[int]) -> str:
    """As in printf, a negative width aligns to the left."""
    cells = (str(value).ljust(-width) if width < 0 else str(value).rjust(width) for value, width in zip(values, widths))
    return printable("  ".join(cells).rstrip())


def text_table(table: Table) -> str:
    widths = [-max(len(str(value)) for value in column) for column in zip(*table)]
    return "\n".join(aligned_line(line, widths) for line in table)


def markdown_text(value: object) -> str:
    """Markdown that shows the text as it is. An underscore inside a word means nothing there."""
    if isinstance(value, Markdown):
        return value
    return re.sub(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(str(value).split()))


def markdown_table(table: Table) -> str:
    heading, *lines = ("| " + " | ".join(map(markdown_text, line)) + " |" for line in table)
    return "\n".join([heading, "|" + "---|" * len(table[0]), *lines])


def tag(name: str, text: object = "", **attributes: object) -> str:
    """An element of HTML or SVG. An underscore in an attribute's name stands for a hyphen."""
    listed = "".join(f' {key.replace("_", "-")}="{escape(str(value))}"' for key, value in attributes.items())
    return f"<{name}{listed}>{escape(printable(str(text)))}</{name}>"


def html_table(table: Table) -> str:
    heading = "".join(tag("th", title) for title in table[0])
    lines = "".join(f"<tr>{''.join(tag('td', value) for value in line)}</tr>" for line in table[1:])
    return f"<table><thead><tr>{heading}</tr></thead><tbody>{lines}</tbody></table>"


def svg(width: int, height: int, font: str, font_size: int, elements: Iterable[str]) -> str:
    """A picture on white."""
    size = f'width="{width}" height="{height}"'
    style = f'font-family="{font}" font-size="{font_size}" xml:space="preserve"'
    background = tag("rect", width=width, height=height, fill="white")
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size} {style}>', background, *elements, "</svg>\n"])
