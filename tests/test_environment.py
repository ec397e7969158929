"""docs/environment.md has a row for each environment variable that the source reads, and for no other."""

import ast
import re
from pathlib import Path

from hipdnn_core import ErrorCode

ROOT = Path(__file__).parents[1]
SOURCES = [path for package in ("cudnn_compat", "hipdnn_core") for path in (ROOT / package).rglob("*.py")]
ONLY_FOR_TESTS = {"HIPDNN_TEST_DEVICE"}


def variables_read(source):
    """Names given to `os.environ` or `os.getenv`, and those with our prefix, which may reach it through a helper."""
    found = set()
    for node in ast.walk(ast.parse(source)):
        match node:
            case (
                ast.Call(
                    func=ast.Attribute(value=ast.Attribute(attr="environ"), attr="get"), args=[ast.Constant(name), *_]
                )
                | ast.Call(func=ast.Attribute(attr="getenv"), args=[ast.Constant(name), *_])
                | ast.Subscript(value=ast.Attribute(attr="environ"), slice=ast.Constant(name), ctx=ast.Load())
                | ast.Compare(left=ast.Constant(name), comparators=[ast.Attribute(attr="environ")])
            ):
                found.add(name)
            case ast.Constant(str(name)) if re.fullmatch(r"HIPDNN_[A-Z0-9_]+", name):
                found.add(name)
    return found - ErrorCode.__members__.keys()


def documented():
    cells = re.findall(r"(?m)^\| (`.*?`) \|", (ROOT / "docs" / "environment.md").read_text())
    return set(re.findall(r"\w+", " ".join(cells)))


def test_each_way_of_reading_a_variable_is_seen():
    source = "os.environ.get('A', 1); os.getenv('B'); os.environ['C']; 'D' in os.environ; flag('HIPDNN_E')"
    assert variables_read(source + "; os.environ['WRITTEN'] = ''") == {"A", "B", "C", "D", "HIPDNN_E"}


def test_the_table_is_that_of_the_source():
    texts = [path.read_text() for path in SOURCES]
    read = set().union(*(variables_read(text) for text in texts if re.search("environ|getenv|HIPDNN_", text)))
    assert read - documented() == set(), "add a row to docs/environment.md"
    assert {name for name in documented() if not any(name in text for text in texts)} == ONLY_FOR_TESTS
