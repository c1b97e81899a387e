"""A Kafka record as the rules see it."""

from typing import Protocol

import msgspec

from processor.messages.notices import Notice
from processor.messages.times import PLAUSIBLE_FROM_MS

Headers = list[tuple[str, bytes | None]]

_KEY_BYTES = 8192
_HEADER_OVERHEAD_BYTES = 10


class Incoming(Protocol):
    """What aiokafka's raw records and `Record` share."""

    @property
    def key(self) -> bytes | None: ...
    @property
    def value(self) -> bytes | None: ...
    @property
    def timestamp(self) -> int: ...
    @property
    def offset(self) -> int | None: ...
    @property
    def headers(self) -> Headers: ...


class Record(msgspec.Struct, array_like=True, omit_defaults=True, gc=False):
    """A record that carries its own place in the input: a forward, a roll-up, a notice or a line of a file."""

    key: bytes | None
    value: bytes | None
    timestamp: int
    offset: int | None
    partition: int | None
    hops: int = 0  # Trips through the routing topic since the input.
    headers: Headers = []
    with_errors: bool = False  # A roll-up of THRESHOLD_PASSED_WITH_ERRORS.
    untimed: bool = False  # The moment of reading stands in for its timestamp, so it is never late for an open parent.
    rolled_up: bool = False
    notice: Notice | None = None  # In place of a value.

    @property
    def is_input(self) -> bool:
        """Whether a user sent it."""
        return not self.rolled_up and self.notice is None


def placed(record: Incoming, partition: int, hops: int = 0) -> Record:
    """A copy of the record that knows its place, if it came from this partition, and its trips."""
    if type(record) is Record:
        return msgspec.structs.replace(record, hops=hops)
    return Record(record.key, record.value, record.timestamp, record.offset, partition, hops, record.headers)


def restamped(record: Incoming, partition: int, now_ms: int) -> Record:
    """With a time that can be believed: never later than its reading, which also stands in for no time at all."""
    copy = placed(record, partition, record.hops if type(record) is Record else 0)
    copy.untimed = (copy.timestamp or 0) < PLAUSIBLE_FROM_MS  # aiokafka gives None for -1.
    copy.timestamp = now_ms if copy.untimed else min(copy.timestamp, now_ms)
    return copy


def as_read(records: list[Incoming], partition: int, now_ms: int, never_late: bool = False) -> list[Incoming]:
    """The records of an input partition, as a worker that reads them now must judge them."""
    stamps = {record.timestamp for record in records}
    if not never_late and all(PLAUSIBLE_FROM_MS <= (stamp or 0) <= now_ms for stamp in stamps):
        return records
    copies = [restamped(record, partition, now_ms) for record in records]
    for copy in copies if never_late else ():
        copy.untimed = True
    return [*copies]


def lateness_ms(record: Incoming) -> int:
    """The time by which the record is judged against a deadline."""
    return 0 if type(record) is Record and record.untimed else record.timestamp


def headers_bytes(headers: Headers) -> int:
    return sum(len(name.encode()) + len(value or b"") + _HEADER_OVERHEAD_BYTES for name, value in headers)


def fit_headers(headers: Headers, room_bytes: int) -> Headers:
    """The headers that fit in the room, in their order."""
    kept = []
    for header in headers:
        if (size := headers_bytes([header])) <= room_bytes:
            room_bytes -= size
            kept.append(header)
    return kept


def clip(record: Incoming, room_bytes: int) -> tuple[bytes | None, bytes | None, Headers]:
    """The record's key, value and headers, cut only where they would not fit. The value gives way first."""
    key, value, headers = record.key, record.value, record.headers
    if len(key or b"") + len(value or b"") + (headers_bytes(headers) if headers else 0) <= room_bytes:
        return key, value, headers
    key = key and key[:_KEY_BYTES]
    room_bytes -= len(key or b"")
    headers = fit_headers(headers, room_bytes // 2)
    return key, value and value[: room_bytes - headers_bytes(headers)], headers
