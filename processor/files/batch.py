"""What goes into the reader, and what comes out."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import tzinfo
from itertools import repeat

from processor.messages.decoding import Decoded
from processor.messages.records import Headers, Record
from processor.messages.refusals import Refusal

Stamp = str | int | float | None


class FileError(Exception):
    """The file cannot be read any further. A fault that spoils only one line is a `Refusal` in its batch."""

    def __init__(self, line: int, message: str) -> None:
        super().__init__(f"line {line}: {message}")


@dataclass(frozen=True)
class ReadOptions:
    """What a file cannot say about itself."""

    encoding: str = "utf-8"
    timezone: tzinfo | None = None
    time_format: str | None = None
    ignore_timestamps: bool = False


@dataclass
class Lines:
    """A block of either format as JSON values. `refusals` is by position in the block."""

    numbers: Sequence[int]
    values: Sequence[bytes]
    stamps: Sequence[Stamp] | None
    refusals: dict[int, Refusal] = field(default_factory=dict)
    decoded: tuple[list[str], list[Decoded]] | None = None  # Where the format knows without decoding the values.


@dataclass(frozen=True)
class Batch:
    """Consecutive messages of a file, as lists of one length. A refused line has the parent ID ""."""

    lines: Sequence[int]
    timestamps: list[int]
    values: Sequence[bytes]
    parent_ids: list[str]
    messages: list[Decoded]

    def entries(self) -> Iterator[tuple[Record, str, Decoded]]:
        """What the rules fold. A record's offset is its line number; its key and value are left out."""
        key, value, partition, hops, headers = repeat(None), repeat(None), repeat(0), repeat(0), repeat(Headers())
        records = map(Record, key, value, self.timestamps, self.lines, partition, hops, headers)
        return zip(records, self.parent_ids, self.messages, strict=True)
