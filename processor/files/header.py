"""A table's header row: which character parts its cells, and which field each column holds."""

import csv
import re
from dataclasses import dataclass
from difflib import get_close_matches
from typing import get_args

from processor.files.batch import FileError
from processor.messages.inputs import Message
from processor.messages.refusals import shown
from processor.messages.spellings import squeezed

_DELIMITERS = ",;\t|"
_NEAR = 0.85
_PLAIN_WORDS = ("count", "below", "by")  # Other words are near them, such as County.
_IN_SECONDS = re.compile(r"\((s|secs?|seconds)\)", re.IGNORECASE)
COLUMNS = 1000
SECONDS = ("timeout_seconds", "extend_seconds")


def _squeezed(heading: str) -> str:
    """A remark in brackets is no part of a heading."""
    return squeezed(heading.partition("(")[0])


_FIELDS = {_squeezed(name): name for kind in get_args(Message) for name in kind.__struct_fields__}
_FIELDS["timestamp"] = "timestamp"
_SHORT_FORMS = {
    "parent": "parent_id",
    "child": "child_id",
    "threshold": "threshold_percentage",
    "percentage": "threshold_percentage",
    "timeout": "timeout_seconds",
}


@dataclass(frozen=True)
class Header:
    delimiter: str
    headings: list[str]
    columns: dict[str, int]  # By the field that they hold.

    @property
    def ignored(self) -> list[str]:
        return [heading for at, heading in enumerate(self.headings) if heading and at not in self.columns.values()]


def header_in(number: int, line: str) -> Header | None:
    """A header names the parent's column and at least one other field."""
    if "parent" not in line.casefold():
        return None
    for delimiter in _DELIMITERS:
        headings = [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]
        names = list(map(_squeezed, headings[:COLUMNS]))
        fields = [_FIELDS.get(name) for name in names]
        for at, name in enumerate(names):
            if name in _SHORT_FORMS and _SHORT_FORMS[name] not in fields:
                fields[at] = _SHORT_FORMS[name]
        if "parent_id" in fields and len(set(fields) - {None}) > 1:
            _check(number, headings, fields)
            return Header(delimiter, headings, {field: at for at, field in enumerate(fields) if field})
    return None


def _check(number: int, headings: list[str], fields: list[str | None]) -> None:
    if len(headings) > COLUMNS:
        raise FileError(number, f"the header has {len(headings)} columns; use at most {COLUMNS}")
    absent = {name: field for name, field in (_FIELDS | _SHORT_FORMS).items() if field not in (*fields, *_PLAIN_WORDS)}
    for at, (heading, field) in enumerate(zip(headings, fields, strict=True)):
        if field and (first := fields.index(field)) < at:
            raise FileError(number, f"both {shown(headings[first])} and {shown(heading)} hold {field}; rename one")
        if field in SECONDS and "(" in heading and not _IN_SECONDS.search(heading):
            raise FileError(number, f"the heading {shown(heading)} names another unit; give {field}")
        # A typo must not fall back to a default.
        if not field and (near := get_close_matches(_squeezed(heading)[:100], absent, 1, _NEAR)):
            fix = f"call it {absent[near[0]]}, or something unlike that to have it ignored"
            raise FileError(number, f"the heading {shown(heading)} is not a field; {fix}")
