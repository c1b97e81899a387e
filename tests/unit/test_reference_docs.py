"""The examples and tables of docs/messages.md and docs/rules.md hold."""

import json
import re
from pathlib import Path
from typing import get_args

import pytest

from processor.messages import limits
from processor.messages.inputs import Register
from processor.messages.outputs import Summary
from processor.messages.records import Record
from processor.messages.refusals import Code
from processor.messages.statuses import PRESETS, Status, status_words
from tests.support.schemas import errors
from tests.unit.check import Check
from tests.unit.shard import exact

DOCS = Path(__file__).parents[2] / "docs"
MESSAGES, RULES = ((DOCS / name).read_text() for name in ("messages.md", "rules.md"))


def block(page, language):
    [code] = re.findall(rf"```{language}\n(.*?)```", page, re.DOTALL)
    return code


def rows(heading):
    """The cells of the first table under a heading of the messages page."""
    table = re.search(rf"# {heading}\n.*?\|---[^\n]*\n(.*?)(\n\n|\n\Z)", MESSAGES, re.DOTALL)[1]
    return [[cell.strip(" `") for cell in line.strip("|").split("|")] for line in table.splitlines()]


def test_the_input_examples_fit_their_schemas_and_give_the_outcome_shown(tmp_path):
    lines, shown = block(MESSAGES, "jsonl").splitlines(), block(MESSAGES, "json")
    for message in map(json.loads, lines):
        assert errors(message.get("type", "result"), message) == []
    assert errors("outcome", json.loads(shown)) == []
    with Check(tmp_path / "db") as check:
        check.fold([Record(None, line.encode(), check.clock_ms, offset, 0) for offset, line in enumerate(lines)])
        check.seal()
        assert b'"metadata":{"total":10.50}' in check.sealed.outbox.outcomes[0][1]
        check.play(0)
        assert (check.outcomes[0], len(check.summaries), check.rejects) == (exact(shown), 3, [])


def test_the_simulator_example_runs():
    names = {}
    for code in re.findall(r"```python\n(.*?)```", RULES, re.DOTALL):
        exec(code, names)
    assert (len(names["rules"].summaries), len(names["simulator"].summaries)) == (3, 2)


@pytest.mark.parametrize(("column", "preset"), [(1, None), (2, "iso20022-settled"), (3, "iso20022-accepted")])
def test_the_table_of_status_words_is_the_product_s(column, preset):
    meanings = {word.lower(): row[column] for row in rows("Status words") for word in row[0].split("`, `")}
    known = {word.lower(): status for word, status in status_words(preset).items()}
    assert {word: meaning for word, meaning in meanings.items() if meaning in get_args(Status)} == known


def test_every_term_field_code_and_preset_is_listed():
    assert [row[0] for row in rows("Rejects")] == list(Code)
    assert {row[0] for row in rows("Terms")} == set(Register.__struct_fields__) - {"parent_id"}
    assert [name for name in (*Summary.__struct_fields__, *PRESETS) if f"`{name}`" not in MESSAGES] == []


def test_every_limit_is_stated():
    stated = {row[1].split()[0] for row in rows("Limits")}
    bounds = {name: f"{value:,}" for name, value in vars(limits).items() if name.isupper()}
    assert {name for name, value in bounds.items() if value not in stated} == {"SURELY_SHORT_ID_CHARACTERS"}
