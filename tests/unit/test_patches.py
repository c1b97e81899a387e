"""processor/worker/patches leans on Faust's and aiokafka's internals. These fail when an upgrade moves one."""

import inspect
import signal
import struct
from importlib.metadata import version

import faust
import google_crc32c
import pytest
from aiokafka import AIOKafkaConsumer
from aiokafka.client import AIOKafkaClient
from aiokafka.consumer.group_coordinator import GroupCoordinator
from aiokafka.record.default_records import DefaultRecordBatch, DefaultRecordBatchBuilder
from faust.stores.rocksdb import Store
from faust.tables import TableManager
from faust.transport.conductor import Conductor
from faust.transport.drivers.aiokafka import AIOKafkaConsumerThread

from processor.kafka import batches
from processor.kafka.cluster import Partition
from processor.kafka.errors import Setback
from processor.kafka.producer import Producer
from processor.settings import Settings
from processor.worker.app import create_app
from processor.worker.patches import faust_parts

PARTITION = Partition("topic", 0)
TRANSACTIONAL, CONTROL = 0x10, 0x30


def test_the_versions_are_those_that_the_patches_were_read_against():
    assert (version("faust-streaming"), version("aiokafka")) == ("0.15.3", "0.14.0")


@pytest.mark.parametrize(
    ("owner", "uses"),
    [
        (AIOKafkaClient, ["self._conns[conn_id]", "conn_id = (node_id, group)"]),
        (AIOKafkaConsumer, ["self._coordinator ="]),
        (GroupCoordinator, ["self.generation =", "self.member_id =", "self._coordination_task ="]),
        (AIOKafkaConsumerThread, ["self._consumer =", "def _ensure_consumer", "consumer.RebalanceListener(self)"]),
        (Conductor, ["def _update_tp_index", "def _update_callback_map", "self.on_message ="]),
        (Store, ["def _db_for_partition", "self._dbs =", "self.rocksdb_options.open(", "def partition_path"]),
        (TableManager, ["self._tables_finalized =", "self._tables_registered ="]),
    ],
)
def test_what_the_patches_reach_for_is_there(owner, uses):
    source = inspect.getsource(owner)
    assert [use for use in uses if use not in source] == []


@pytest.mark.parametrize(
    ("patch", "overrides"),
    [
        (faust_parts._MemberThread, ["_create_worker_consumer", "on_start"]),
        (faust_parts._Member, ["_new_consumer_thread", "commit", "verify_all_partitions_active", "on_buffer_full"]),
        (faust_parts.PassThrough, ["loads_key", "loads_value"]),
        (faust_parts.App, ["on_init_dependencies", "_create_directories", "on_stop", "crash"]),
    ],
)
def test_each_override_still_overrides_something(patch, overrides):
    [base] = patch.__bases__
    assert [name for name in overrides if name not in vars(patch) or not hasattr(base, name)] == []


async def test_the_app_has_an_agent_and_a_rocksdb_table_that_refuses_the_unsafe_way(tmp_path):
    before = signal.getsignal(signal.SIGUSR2)
    app, table = create_app(Settings(data_dir=tmp_path), "http://127.0.0.1:1", lambda *_: None)
    assert isinstance(app, faust.App)
    assert list(app.agents) == ["check_thresholds"]
    assert isinstance(table.data, Store)
    assert table.changelog_topic_name == Settings().changelog_topic
    assert signal.getsignal(signal.SIGUSR2) == before
    with pytest.raises(TypeError, match="before the commit"):
        table[b"key"] = b"value"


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
