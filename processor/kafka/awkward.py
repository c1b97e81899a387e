"""Batches that aiokafka cannot take: it expands a batch whole, and raises on a header key that is not UTF-8."""

import gzip
import io
from collections.abc import Iterator
from typing import IO, Any, cast

import lz4.frame
import zstandard
from aiokafka.codec import snappy_decode

from processor.messages import limits
from processor.messages.records import Headers, Record

_GZIP, _SNAPPY, _LZ4, _ZSTD = 1, 2, 3, 4
_LOG_APPEND_TIME = 1
_KEPT_BYTES = limits.SENT_RECORD_BYTES  # Past the limit for a value, and all that a reject could hold.
_KEPT_HEADERS = 10_000


def expand(payload: bytes, codec: int) -> IO[bytes]:
    """A batch's records as a stream."""
    source = io.BytesIO(payload)
    if codec == _GZIP:
        return cast(IO[bytes], gzip.GzipFile(fileobj=source))
    if codec == _SNAPPY:
        return io.BytesIO(snappy_decode(payload))  # Snappy expands some twenty times at most.
    if codec == _LZ4:
        return cast(IO[bytes], lz4.frame.LZ4FrameFile(source))
    if codec == _ZSTD:
        return io.BufferedReader(cast(Any, zstandard.ZstdDecompressor().stream_reader(source, read_across_frames=True)))
    return source


class _Reader:
    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        self.position = 0

    def take(self, size: int, keep: int) -> bytes:
        kept = self._stream.read(min(size, keep))
        for left in range(size - len(kept), 0, -_KEPT_BYTES):
            self._stream.read(min(left, _KEPT_BYTES))
        self.position += size
        return kept

    def varint(self) -> int:
        value = shift = 0
        while True:
            [byte] = self._stream.read(1)
            self.position += 1
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                return (value >> 1) ^ -(value & 1)
            shift += 7

    def field(self) -> bytes | None:
        return None if (size := self.varint()) < 0 else self.take(size, _KEPT_BYTES)


def records(batch: Any, stream: IO[bytes], partition: int) -> Iterator[tuple[Record, int]]:
    """Each record with oversized parts cut, and the bytes kept. The caller knows when to stop."""
    reader = _Reader(stream)
    while True:
        end = reader.varint() + reader.position
        reader.take(1, 0)  # Attributes, unused.
        timestamp, offset = batch.first_timestamp + reader.varint(), batch.base_offset + reader.varint()
        if batch.timestamp_type == _LOG_APPEND_TIME:
            timestamp = batch.max_timestamp
        key, value = reader.field(), reader.field()
        headers: Headers = []
        headers_start = reader.position
        for _ in range(min(reader.varint(), _KEPT_HEADERS)):
            if reader.position - headers_start < _KEPT_BYTES:
                headers.append(((reader.field() or b"").decode(errors="backslashreplace"), reader.field()))
        size = len(key or b"") + len(value or b"") + min(reader.position - headers_start, 3 * _KEPT_BYTES)
        reader.take(end - reader.position, 0)
        yield Record(key, value, timestamp, offset, partition, 0, headers), size
