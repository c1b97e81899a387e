"""Finds a file's format from its first lines, gives each line its time, and decodes it."""

import io
import re
from collections.abc import Callable, Iterator
from itertools import chain

from processor.clock import now_ms
from processor.files import jsonl, text, values
from processor.files.batch import Batch, FileError, Lines, ReadOptions
from processor.files.header import header_in
from processor.files.table import Table
from processor.messages.decoding import decode_unkeyed
from processor.messages.refusals import shown

TITLE_LINES = 100
_NAMED_COLUMNS = 10
_JSON_LINE = re.compile(r'\s*\{\s*["\'}]')
_JSON_DOCUMENT = re.compile(r"\s*(\[\s*(\{|$)|\{\s*$)")


def read(
    stream: io.BufferedIOBase,
    options: ReadOptions | None = None,
    *,
    start_ms: int | None = None,
    warn: Callable[[str], object] = lambda _: None,
) -> Iterator[Batch]:
    """The messages of a JSON Lines or CSV file. Raises `FileError` after the last batch that it could read.

    A line with no timestamp has that of the line before. Until a line has had one, that is `start_ms`, or
    else the time at which the line is read.
    """
    options = options or ReadOptions()
    last_ms = start_ms
    for lines in _lines(text.blocks(stream, options.encoding), options, warn):
        if not lines.numbers:
            continue
        before_ms = now_ms() if last_ms is None else last_ms
        timestamps = [before_ms] * len(lines.numbers)
        if lines.stamps and not options.ignore_timestamps:
            stated = values.timestamps(lines.stamps, options, lines.refusals)
            if any(at_ms is not None for at_ms in stated):
                timestamps = [before_ms := before_ms if at_ms is None else at_ms for at_ms in stated]
                last_ms = before_ms
        parent_ids, messages = lines.decoded or decode_unkeyed(list(lines.values))
        for index, refusal in lines.refusals.items():
            parent_ids[index], messages[index] = "", refusal
        yield Batch(lines.numbers, timestamps, lines.values, parent_ids, messages)


def _lines(blocks: Iterator[text.Block], options: ReadOptions, warn: Callable[[str], object]) -> Iterator[Lines]:
    above: list[text.Block] = []
    for first, block in blocks:
        lines = block.split("\n")
        for number, line in enumerate(lines[:-1], first):
            if not line.strip():
                continue
            if _JSON_DOCUMENT.match(line):
                fix = "put each message on one line, as `jq -c '.[]'` does for an array and `jq -c .` for objects"
                raise FileError(number, f"this is JSON, but not JSON Lines; {fix}")
            is_json = _JSON_LINE.match(line)
            header = None if is_json or len(line) > text.LINE_CHARACTERS else header_in(number, line)
            if is_json:
                return jsonl.read(chain(above, [(number, "\n".join(lines[number - first :]))], blocks))
            if header:
                if ignored := header.ignored:
                    more = f" and {len(ignored) - _NAMED_COLUMNS} more" if len(ignored) > _NAMED_COLUMNS else ""
                    warn(f"line {number}: ignoring {', '.join(map(shown, ignored[:_NAMED_COLUMNS]))}{more}")
                rest = "\n".join(lines[number - first + 1 :])
                return Table(header, options, warn).read(chain([(number + 1, rest)], blocks))
            above.append((number, line + "\n"))
            if len(above) > TITLE_LINES:
                raise _no_format(above[0])
    if above:
        raise _no_format(above[0])
    return iter(())


def _no_format(first: text.Block) -> FileError:
    return FileError(
        first[0],
        f"{shown(first[1].strip())} is neither a JSON object nor a header, and none follows within {TITLE_LINES} "
        "lines; start a table with headings such as parent_id,child_id,status",
    )
