"""The parts of the Kafka client that need no broker."""

import struct

import google_crc32c
import pytest
from aiokafka.record.default_records import DefaultRecordBatch, DefaultRecordBatchBuilder

from processor.kafka import batches
from processor.kafka.cluster import Partition
from processor.kafka.errors import Setback
from processor.kafka.producer import Producer

PARTITION = Partition("topic", 0)
TRANSACTIONAL, CONTROL = 0x10, 0x30


def batch(base, values, attributes=0, producer=-1, last_delta=None):
    builder = DefaultRecordBatchBuilder(2, 0, 0, producer, 0, 0, 1 << 30)
    for offset, value in enumerate(values):
        builder.append(offset, 0, None, value, [])
    raw = builder.build()
    struct.pack_into(">q", raw, 0, base)
    struct.pack_into(">hi", raw, 21, attributes, len(values) - 1 if last_delta is None else last_delta)
    struct.pack_into(">I", raw, 17, google_crc32c.value(bytes(raw[21:])))
    return bytes(raw)


def read(offset, data, aborted=()):
    slices = list(batches.Fetched(PARTITION, offset, data, list(aborted), 0).slices())
    return [record.value for each in slices for record in each.records], slices[-1].next_offset


def test_a_marker_that_compaction_emptied_still_ends_its_transaction():
    emptied = batch(1, [], CONTROL, producer=7, last_delta=0)
    data = batch(0, [b"aborted"], TRANSACTIONAL, producer=7) + emptied + batch(2, [b"kept"], TRANSACTIONAL, producer=7)
    assert read(0, data, aborted=[(7, 0)]) == ([b"kept"], 3)


def test_a_fetch_may_start_inside_a_batch_and_end_in_half_of_one():
    values = [b"%d" % number for number in range(3 * batches.SLICE_RECORDS)]
    start = batches.SLICE_RECORDS + 5
    assert read(start, batch(0, values) + batch(len(values), [b"cut"])[:-1]) == (values[start:], len(values))


def test_a_damaged_batch_is_not_read():
    with pytest.raises(Setback, match="checksum"):
        read(0, batch(0, [b"value"]).replace(b"value", b"VALUE"))


def test_sequence_numbers_wrap_to_zero():
    producer = Producer(None, "id", 1, 0)
    producer._sequences[PARTITION] = 2**31 - 2
    sent = [next(producer._batches(PARTITION, [(None, b"", [])] * 3))[0] for _ in range(2)]
    assert [DefaultRecordBatch(bytes(each)).base_sequence for each in sent] == [2**31 - 2, 1]
