"""CSV: each row becomes the JSON value that a producer would have sent. The work is done by column, for speed."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, partial
from itertools import compress
from typing import Any, get_args

import msgspec

from processor.files import values
from processor.files.batch import FileError, Lines, ReadOptions
from processor.files.header import SECONDS, Header
from processor.files.text import ENCODING_FIX, LINE_CHARACTERS, Block
from processor.messages import limits
from processor.messages.decoding import Decoded
from processor.messages.inputs import Count, Repair, Result
from processor.messages.refusals import Code, Refusal, shown
from processor.messages.times import rfc3339

_IDS = ("parent_id", "child_id", "reports_to")
_PLAIN_FIELDS = {"parent_id", "child_id", "status", "reason", "expected"}
_REPAIRS = {kind.__struct_config__.tag for kind in get_args(Repair)}
_SURELY_FITTING_CHARACTERS = limits.VALUE_BYTES // 7  # JSON spends at most six bytes on a character.
_BLANKS = [char for char in map(chr, range(128)) if char.isspace() and char != "\n"]
_UNDECODED = re.compile("[\ud800-\udfff]")
_encode_lines = msgspec.json.Encoder().encode_lines

csv.field_size_limit(max(csv.field_size_limit(), 2 * LINE_CHARACTERS))


class Table:
    def __init__(self, header: Header, options: ReadOptions, warn: Callable[[str], object]) -> None:
        self._warn: Callable[[str], object] | None = warn
        self._header = header
        self._encoding = options.encoding
        self._fields = [field for field in header.columns if field != "timestamp"]
        self._converters = _converters(header.delimiter, options)
        # An empty cell is an absent field: "" as it was read, None once converted.
        defaults = [(field, Any, None if field in self._converters else "") for field in self._fields]
        self._row = msgspec.defstruct("Row", defaults, omit_defaults=True, gc=False)
        self._open_row: Block | None = None

    def read(self, blocks: Iterable[Block]) -> Iterator[Lines]:
        for first, text in blocks:
            if self._open_row:
                first, text, self._open_row = self._open_row[0], self._open_row[1] + text, None
            if columns := self._split_plain(text):
                yield self._lines(range(first, first + len(columns["parent_id"])), columns, {}, text)
            else:
                yield from self._parse(first, text)
        if self._open_row:
            raise _unclosed(self._open_row[0])

    def _split_plain(self, text: str) -> dict[str, list[str]] | None:
        """The columns of a block that has only full rows and needs no quotes, as most do. Else `csv` must parse it."""
        header, delimiter = self._header, self._header.delimiter
        if len(text) > LINE_CHARACTERS or not (text := _without_idle_quotes(text, delimiter)):
            return None
        rows, step = text.count("\n"), len(header.headings) + 1
        cells = text.replace("\n", f"{delimiter}\n{delimiter}").split(delimiter)
        if len(cells) != rows * step + 1 or cells[step - 1 :: step].count("\n") != rows:
            return None
        columns = {field: cells[at:-1:step] for field, at in header.columns.items()}
        if not text.isascii() or any(blank in text for blank in _BLANKS if blank != delimiter):
            columns = {field: list(map(str.strip, column)) for field, column in columns.items()}
        # A last column with no heading may hide the overflow of a row with a stray delimiter.
        overflows = not header.headings[-1] and any(cells[step - 2 :: step])
        return None if overflows or self._has_gaps(columns) else columns

    def _has_gaps(self, columns: dict[str, list[str]]) -> bool:
        """Whether a row may be empty, or the header over again."""
        parents = columns["parent_id"]
        return not all(parents) or self._header.headings[self._header.columns["parent_id"]] in parents

    def _parse(self, first: int, text: str) -> Iterator[Lines]:
        lines = [line + "\n" for line in text.split("\n")[:-1]]
        reader = csv.reader(lines, delimiter=self._header.delimiter, skipinitialspace=True, strict=True)
        rows, numbers, done, error = [], [], 0, None
        try:
            for row in reader:
                if len(text) > LINE_CHARACTERS and sum(map(len, lines[done : reader.line_num])) > LINE_CHARACTERS:
                    error = FileError(first + done, f"the row has over {LINE_CHARACTERS} characters; shorten it")
                    break
                rows.append(row)
                numbers.append(first + done)
                done = reader.line_num
        except csv.Error as cause:
            rest = "".join(lines[done:])
            if "unexpected end of data" in str(cause) and len(rest) <= LINE_CHARACTERS:
                self._open_row = first + done, rest
            else:
                error = _unclosed(first + done)
        yield self._shape(numbers, rows, text)
        if error:
            raise error

    def _shape(self, numbers: list[int], rows: list[list[str]], text: str) -> Lines:
        headings, refusals = self._header.headings, {}
        width = max(at for at, heading in enumerate(headings) if heading) + 1
        if set(map(len, rows)) != {width}:
            for number, row in zip(numbers, rows, strict=True):
                if surplus := "".join(row[width:]).strip():
                    fix = f"quote a cell that holds {self._header.delimiter!r}, or give the column a heading"
                    refusals[number] = Refusal(Code.MALFORMED, f"{shown(surplus)} is past the last heading; {fix}")
                row += [""] * (width - len(row))
        columns = {field: [row[at].strip() for row in rows] for field, at in self._header.columns.items()}
        if self._has_gaps(columns):
            again = tuple(headings[at] for at in self._header.columns.values())
            kept = [
                cells != again and (any(cells) or bool("".join(row).strip()))
                for cells, row in zip(zip(*columns.values(), strict=True), rows, strict=True)
            ]
            numbers = list(compress(numbers, kept))
            columns = {field: list(compress(column, kept)) for field, column in columns.items()}
        by_position = {at: refusals[number] for at, number in enumerate(numbers) if number in refusals}
        return self._lines(numbers, columns, by_position if refusals else {}, text)

    def _lines(
        self, numbers: Sequence[int], columns: dict[str, list[str]], refusals: dict[int, Refusal], text: str
    ) -> Lines:
        if not text.isascii() and _UNDECODED.search(text):
            for field, column in columns.items():
                columns[field] = _or_empty(values.each(partial(self._decoded, field), column, refusals))
        if "N" in text and ("NULL" in text or "\\N" in text):  # One character is found far faster.
            columns = {field: values.without_nulls(column) for field, column in columns.items()}
        for field in _IDS:
            if field in columns and values.may_be_disguised(columns[field]):
                columns[field] = _or_empty(values.each(partial(values.identifier, field), columns[field], refusals))
        if self._warn and (doubt := values.fraction_among(columns.get("threshold_percentage", ()))):
            self._warn(f"line {numbers[doubt[0]]}: {doubt[1]}")
            self._warn = None  # Once is enough.
        for field in columns.keys() & {"by", "below"}:  # An export may have such a column, filled on every row.
            kinds = columns.get("type") or [""] * len(numbers)
            repairs = {kind for kind in set(kinds) if _word(kind) in _REPAIRS}
            columns[field] = [cell if kind in repairs else "" for cell, kind in zip(columns[field], kinds, strict=True)]
        cells: dict[str, list[Any]] = {field: columns[field] for field in self._fields}
        for field in filter(self._converters.__contains__, self._fields):
            cells[field] = values.each(self._converters[field], cells[field], refusals)
        has_more = any(any(columns[field]) for field in cells.keys() - _PLAIN_FIELDS)
        decoded = None if has_more or len(text) > _SURELY_FITTING_CHARACTERS else _plain_results(cells)
        return Lines(numbers, _Values(self._row, list(cells.values())), columns.get("timestamp"), refusals, decoded)

    def _decoded(self, field: str, cell: str) -> str:
        if _UNDECODED.search(cell):
            given = shown(_UNDECODED.sub("?", cell))
            raise Refusal(Code.MALFORMED, f"{field} is {given}, which is not {self._encoding}; {ENCODING_FIX}")
        return cell


class _Values(Sequence[bytes]):
    """Rows as JSON, written when they are first asked for: `replay` needs none for plain results."""

    def __init__(self, row: Callable[..., object], columns: list[list[Any]]) -> None:
        self._row, self._columns = row, columns

    @cached_property
    def _written(self) -> list[bytes]:
        return _encode_lines(list(map(self._row, *self._columns))).split(b"\n")[:-1]

    def __len__(self) -> int:
        return len(self._columns[0])

    def __getitem__(self, index: Any) -> Any:
        return self._written[index]

    def __iter__(self) -> Iterator[bytes]:
        return iter(self._written)


def _plain_results(cells: dict[str, list[Any]]) -> tuple[list[str], list[Decoded]] | None:
    """What decoding would give, for a block of results in which the decoder could find no fault."""
    parents, children, statuses = cells["parent_id"], cells.get("child_id"), cells.get("status")
    if not (children and statuses and all(parents) and all(children) and all(statuses)):
        return None
    if max(map(len, set(parents))) > limits.SURELY_SHORT_ID_CHARACTERS:
        return None
    counts = cells.get("expected") or [None] * len(parents)
    try:
        stated = list(set(counts))
        as_number = dict(zip(stated, msgspec.convert(stated, list[Count | None], strict=False), strict=True))
    except msgspec.ValidationError:
        return None
    rows = zip(parents, children, statuses, cells.get("reason") or [None] * len(parents), counts, strict=True)
    return parents, [
        Result(parent_id=parent, child_id=child, status=status, reason=reason or None, expected=as_number[count])
        for parent, child, status, reason, count in rows
    ]


def _without_idle_quotes(text: str, delimiter: str) -> str:
    """The text without quotes if each pair wraps a whole cell that would do without them, and else ""."""
    if '"' not in text:
        return text
    parts = text.replace("\n", delimiter).split('"')
    if len(parts) % 2 == 0 or delimiter in "".join(parts[1::2]):
        return ""
    between = '"'.join(parts[::2])
    pairs, opened = len(parts) // 2, between.count(delimiter + '"') + between.startswith('"')
    return text.replace('"', "") if opened == pairs == between.count('"' + delimiter) else ""


def _converters(delimiter: str, options: ReadOptions) -> dict[str, Callable[[str], object]]:
    counts = ("expected", "min_successes", "numbered_from", "revision")
    return {
        **{field: partial(values.number, field, True, delimiter) for field in counts},
        **{field: partial(values.number, field, False, delimiter) for field in SECONDS},
        **{field: partial(values.switch, field) for field in ("must_exist", "below")},
        "threshold_percentage": values.percentage,
        "deadline": lambda cell: rfc3339(values.instant_ms("deadline", options, cell)),
        **dict.fromkeys(("type", "decide", "count"), _word),
        **dict.fromkeys(("children", "succeeded", "failed", "metadata"), _json),
    }


def _word(cell: str) -> str:
    return "_".join(cell.lower().replace("-", " ").split())


def _json(cell: str) -> object:
    """A cell that is not JSON stays text, which the message's decoder then refuses by name."""
    try:
        return msgspec.Raw(msgspec.json.format(cell, indent=-1))
    except (ValueError, RecursionError):
        return cell


def _or_empty(column: list[str | None]) -> list[str]:
    return [cell or "" for cell in column]


def _unclosed(number: int) -> FileError:
    return FileError(
        number,
        f"a quoted cell does not end at a delimiter within {LINE_CHARACTERS} characters; "
        'close the quote, and write a quote inside it as ""',
    )
