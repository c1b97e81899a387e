"""A Kafka record as the rules see it."""

from typing import Protocol

import msgspec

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
    """A record that carries its own place in the input: a forward, a roll-up or a line of a file."""

    key: bytes | None
    value: bytes | None
    timestamp: int
    offset: int | None
    partition: int | None
    hops: int = 0  # Trips through the routing topic since the input.
    headers: Headers = []
    with_errors: bool = False  # A roll-up of THRESHOLD_PASSED_WITH_ERRORS.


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
