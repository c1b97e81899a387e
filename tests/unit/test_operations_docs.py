"""The table "When a worker stops" of docs/operations.md matches the messages in the source."""

import ast
import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
SECTION = re.search(r"## When a worker stops\n(.*?)\n## ", (ROOT / "docs/operations.md").read_text(), re.S)[1]
PHRASES = [phrase for cell in re.findall(r"^\| (`.*?) \|", SECTION, re.M) for phrase in re.findall("`(.*?)`", cell)]
TREES = [
    ast.parse(path.read_text())
    for part in ("worker", "kafka", "web", "state")
    for path in (ROOT / "processor" / part).rglob("*.py")
]


def text_in(node):
    return "".join(part.value for part in ast.walk(node) if isinstance(part, ast.Constant) and type(part.value) is str)


def raises_fatal(node):
    return isinstance(node, ast.Raise) and ast.unparse(node).startswith("raise Fatal(")


def test_each_row_quotes_a_message():
    source = "".join(map(text_in, TREES))
    assert PHRASES
    assert [phrase for phrase in PHRASES if phrase not in source] == []


def test_each_fatal_error_has_a_row():
    unlisted = [
        ast.unparse(node)
        for tree in TREES
        for node in filter(raises_fatal, ast.walk(tree))
        # A gap in the input is worded before the raise, and has two rows.
        if not any(phrase in text_in(node) for phrase in [*PHRASES, "THRESHOLD_SKIP_EXPIRED_INPUT"])
    ]
    assert unlisted == []
