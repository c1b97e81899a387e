"""A fetch's bytes to committed records, a bounded slice at a time."""

import struct
from collections.abc import Callable, Iterator
from itertools import chain, islice
from typing import NamedTuple

import google_crc32c
from aiokafka.record.default_records import DefaultRecordBatch

from processor.kafka import awkward
from processor.kafka.cluster import Partition
from processor.kafka.errors import Fatal, Setback
from processor.kafka.protocol import NO_EPOCH
from processor.messages.records import Incoming

SLICE_RECORDS = 512  # Few enough to stay in the processor's cache from parsing to counting.
SLICE_BYTES = 1 << 20
_EXPANDED_BYTES = 8 << 20

# Base offset, length, leader epoch, magic, checksum, attributes, last offset delta, producer ID, record count.
_HEADER = struct.Struct(">qiibIhi16xq6xi")
_LENGTH_END, _CHECKED_FROM, _ATTRIBUTES_LOW = 12, 21, 22
_CODEC, _TRANSACTIONAL, _CONTROL = 0x07, 0x10, 0x20


class Slice(NamedTuple):
    records: list[Incoming]
    size_bytes: int
    next_offset: int  # Past transaction markers and aborted records too.


class Fetched:
    def __init__(
        self,
        partition: Partition,
        offset: int,
        data: bytes,
        aborted: list[tuple[int, int]],
        stable_end: int,
        epoch: int = NO_EPOCH,
    ) -> None:
        self.stable_end = stable_end
        self.next_offset = offset
        self._partition = partition
        self._offset = offset
        self._batches: list[tuple[bytes, int, int, int]] = []
        self._epochs = [(-1, epoch)]  # Each with the offset at which it starts.

        aborted = sorted(aborted, key=lambda transaction: -transaction[1])
        aborting, start = set(), 0
        while start + _HEADER.size <= len(data):
            base, length, epoch, magic, checksum, attributes, last, producer, count = _HEADER.unpack_from(data, start)
            if magic != 2:
                raise Fatal(f"{partition} holds records from before Kafka 0.11 at offset {base}; use a new topic")
            if (end := start + _LENGTH_END + length) > len(data):
                break  # The broker cuts the last batch at the size asked for.
            self.next_offset = base + last + 1
            if epoch != self._epochs[-1][1]:
                self._epochs.append((base, epoch))
            while aborted and aborted[-1][1] < self.next_offset:
                aborting.add(aborted.pop()[0])
            if attributes & _CONTROL:
                aborting.discard(producer)  # Never opened: compaction may have emptied the marker.
            elif count and not (attributes & _TRANSACTIONAL and producer in aborting):
                batch = data[start:end]
                if google_crc32c.value(batch[_CHECKED_FROM:]) != checksum:  # Ten times as fast as aiokafka's.
                    raise Setback(f"the batch at offset {base} of {partition} fails its checksum", "CorruptBatch")
                self._batches.append((batch, attributes & _CODEC, count, base))
            start = end

    def epoch_before(self, offset: int) -> int:
        """The leader epoch to give to `follow` with this offset, such as a slice's next one."""
        return next(epoch for start, epoch in reversed(self._epochs) if start < offset)

    def slices(self, may_matter: Callable[[bytes], bool] | None = None) -> Iterator[Slice]:
        """`may_matter` sees a batch's expanded bytes, and can have its records left out unparsed."""
        records: list[Incoming] = []
        size, offset = 0, self._offset
        batches, self._batches = self._batches, []
        for batch, codec, count, base in batches:
            for part, part_bytes in self._parse(batch, codec, count, may_matter):
                if base < offset:  # Only a fetch's first batch starts before the offset asked for.
                    part = [record for record in part if (record.offset or 0) >= offset]
                records += part
                size += part_bytes
                if len(records) >= SLICE_RECORDS or (size >= SLICE_BYTES and records):
                    yield Slice(records, size, (records[-1].offset or 0) + 1)
                    records, size = [], 0
        if self.next_offset > offset:
            yield Slice(records, size, self.next_offset)

    def _parse(
        self, batch: bytes, codec: int, count: int, may_matter: Callable[[bytes], bool] | None
    ) -> Iterator[tuple[list[Incoming], int]]:
        done, plain = 0, batch
        if codec:
            header = bytearray(batch[: _HEADER.size])
            header[_ATTRIBUTES_LOW] &= ~_CODEC
            plain = bytes(header) + awkward.expand(batch[_HEADER.size :], codec).read(_EXPANDED_BYTES)
        if not codec or len(plain) < _HEADER.size + _EXPANDED_BYTES:
            if may_matter and not may_matter(plain):
                return
            parsed = chain(DefaultRecordBatch(plain))  # The batch itself may be asked for an iterator only once.
            try:
                while done < count:
                    part = list(islice(parsed, min(count - done, SLICE_RECORDS)))
                    done += len(part)
                    yield part, len(plain) * len(part) // count
                return
            except UnicodeDecodeError:
                pass
        del plain
        stream = awkward.expand(batch[_HEADER.size :], codec)
        for record, size in islice(
            awkward.records(DefaultRecordBatch(batch), stream, self._partition.number), done, count
        ):
            yield [record], size
