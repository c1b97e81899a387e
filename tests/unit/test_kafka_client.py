"""The parts of the Kafka client that need no broker."""

import struct
from types import SimpleNamespace

import google_crc32c
import pytest
from aiokafka.record.default_records import DefaultRecordBatch, DefaultRecordBatchBuilder

from processor.kafka import batches, link, tasks
from processor.kafka.cluster import Partition
from processor.kafka.errors import Setback
from processor.kafka.pace import Pace
from processor.kafka.producer import Producer

PARTITION = Partition("topic", 0)
TRANSACTIONAL, CONTROL = 0x10, 0x30


def batch(base, values, attributes=0, producer=-1, last_delta=None, epoch=0):
    builder = DefaultRecordBatchBuilder(2, 0, 0, producer, 0, 0, 1 << 30)
    for offset, value in enumerate(values):
        builder.append(offset, 0, None, value, [])
    raw = builder.build()
    struct.pack_into(">q", raw, 0, base)
    struct.pack_into(">i", raw, 12, epoch)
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


def test_an_offset_goes_with_the_leader_epoch_of_the_record_before_it():
    data = batch(10, [b"a", b"b"], epoch=4) + batch(12, [b"c"], epoch=7)
    fetched = batches.Fetched(PARTITION, 10, data, [], 13, epoch=3)
    assert [fetched.epoch_before(offset) for offset in (10, 11, 12, 13)] == [3, 4, 4, 7]


def test_commits_grow_while_they_pass_freely_and_shrink_when_throttled(monkeypatch):
    pace = Pace()
    least = pace.commit_bytes
    for size in (least, 2 * least, 10):
        with pace.committing(size):
            pass
    assert pace.commit_bytes == 4 * least
    with pace.committing(4 * least):
        monkeypatch.setitem(link.throttled_ms, "produce", link.throttled_ms["produce"] + 1)
    assert pace.commit_bytes == least


def test_a_stall_shows_each_cause_once_it_has_lasted_and_until_it_ends(monkeypatch, caplog):
    now = 0
    monkeypatch.setattr(tasks, "time", SimpleNamespace(monotonic=lambda: now))
    with tasks.Stall("read") as stall:
        stall.note(Setback("an election", "NoLeader"))
        assert stall not in tasks.stalls
        for now, cause in [(3, "NoLeader"), (4, "Silent"), (5, "NoLeader"), (40, "NoLeader")]:
            stall.note(Setback(f"at {now}", cause))
        assert caplog.messages == [f"Cannot read: at {second}. Retrying." for second in (3, 4, 40)]
        assert (stall in tasks.stalls, stall.cause, stall.seconds) == (True, "NoLeader", 40)
    assert stall not in tasks.stalls
