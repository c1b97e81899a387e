"""The values in the changelog, in RocksDB and on the routing topic. All are MessagePack."""

from collections.abc import Iterator

import msgspec

from processor.clock import now_ms
from processor.messages import limits
from processor.messages.outputs import Repaired
from processor.messages.records import Record, fit_headers, restamped
from processor.rules.parent import Parent
from processor.rules.shelves import Joined, Revised

VERSION = 2

Page = tuple[list[str], list[str | None] | None]  # Child IDs, and their reasons if they failed.


class NewerFormat(Exception):
    """Data that a later release wrote."""


class _Versioned(msgspec.Struct):
    version: int


class _Parcel(_Versioned):
    records: list[Record]


encode = msgspec.msgpack.Encoder().encode
decode_parent = msgspec.msgpack.Decoder(Parent).decode
decode_page = msgspec.msgpack.Decoder(Page).decode
decode_joined = msgspec.msgpack.Decoder(Joined).decode
decode_revised = msgspec.msgpack.Decoder(Revised).decode
decode_repaired = msgspec.msgpack.Decoder(Repaired).decode
decode_ids = msgspec.msgpack.Decoder(list[str]).decode
_decode_version = msgspec.msgpack.Decoder(_Versioned).decode
_decode_parcel = msgspec.msgpack.Decoder(_Parcel).decode


def check_version(value: bytes, what: str) -> None:
    if (version := _decode_version(value).version) > VERSION:
        raise NewerFormat(
            f"{what} has format {version}, and this release reads up to format {VERSION}; "
            "run the release that wrote it, or a later one"
        )


def decode_parcel(value: bytes) -> list[Record]:
    """The forwards, roll-ups and notices in one record of the routing topic."""
    check_version(value, "the routing topic")
    parcel = _decode_parcel(value)
    return parcel.records if parcel.version > 1 else list(map(_upgraded, parcel.records))


def _upgraded(record: Record) -> Record:
    """Format 1 took any timestamp as it came, and marked only the roll-ups with errors."""
    record.rolled_up = record.with_errors or record.hops > 1 or record.offset is None
    return restamped(record, record.partition or 0, now_ms())


def parcels(records: list[Record]) -> Iterator[bytes]:
    """The records in order, in values that Kafka accepts."""
    value = encode(_Parcel(VERSION, records))
    if len(value) <= limits.SENT_RECORD_BYTES:
        yield value
    elif len(records) > 1:
        size = max(1, len(records) * limits.SENT_RECORD_BYTES // (2 * len(value)))
        del value
        for start in range(0, len(records), size):
            yield from parcels(records[start : start + size])
    else:  # A valid value always fits. Headers, and a key too long to name the parent, matter only to a reject.
        [record] = records
        record = msgspec.structs.replace(record, key=record.key and record.key[: limits.KEY_BYTES])
        room_bytes = limits.SENT_RECORD_BYTES - len(record.key or b"") - len(record.value or b"") - 256
        headers = fit_headers(record.headers, room_bytes)
        yield encode(_Parcel(VERSION, [msgspec.structs.replace(record, headers=headers)]))
