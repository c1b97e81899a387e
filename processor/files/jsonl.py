"""JSON Lines: each line is a record's value as it stands, but for its `timestamp`."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import compress

import msgspec

from processor.files.batch import FileError, Lines, Stamp
from processor.files.text import ENCODING_FIX, Block
from processor.messages import limits


class _Head(msgspec.Struct, gc=False):
    timestamp: Stamp = None
    type: str | None = None


_decode_head = msgspec.json.Decoder(_Head).decode
_decode_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_UNREADABLE = (ValueError, RecursionError)


def read(blocks: Iterable[Block]) -> Iterator[Lines]:
    for first, text in blocks:
        try:
            values = text.encode(errors="surrogateescape").split(b"\n")[:-1]
        except UnicodeError:
            raise FileError(first, f"the text from here on is not valid Unicode; {ENCODING_FIX}") from None
        numbers: Sequence[int] = range(first, first + len(values))
        if not all(map(bytes.strip, values)):
            filled = list(map(bytes.strip, values))
            numbers, values = list(compress(numbers, filled)), list(compress(values, filled))
        stamped = '"timestamp"' in text or ("\\" in text and "\\u00" in text)  # A field's name may be escaped.
        yield Lines(numbers, values, _take_stamps(values) if stamped else None)


def _take_stamps(lines: list[bytes]) -> list[Stamp]:
    values = lines
    if max(map(len, values), default=0) > limits.VALUE_BYTES:
        # Such a line may have been cut. It must stay as it is, for the decoder to refuse.
        values = [value if len(value) <= limits.VALUE_BYTES else b"{}" for value in values]
    heads: list[_Head] = []
    decoded = map(_decode_head, values)
    while len(heads) < len(values):
        try:
            heads.extend(decoded)
        except _UNREADABLE:
            heads.append(_odd_head(values[len(heads)]))
    # A result ignores a field that it does not know, but the other types refuse it.
    for index in [index for index, head in enumerate(heads) if head.type and head.type != "result"]:
        with suppress(KeyError, *_UNREADABLE):
            fields = _decode_fields(values[index])
            del fields["timestamp"]
            lines[index] = msgspec.json.encode(fields)
    return [head.timestamp for head in heads]


def _odd_head(value: bytes) -> _Head:
    """A timestamp that is no text or number goes on as its JSON. Other faults are for the message's decoder to name."""
    with suppress(KeyError, *_UNREADABLE):
        fields = _decode_fields(value)
        kind = msgspec.json.decode(fields.get("type", b"null"), type=str | None)
        return _Head(bytes(fields["timestamp"]).decode(errors="replace"), kind)
    return _Head()
